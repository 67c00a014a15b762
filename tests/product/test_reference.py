"""The manual names every option and every public name, as they really are."""

import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import gcnkit
from gcnkit.cli import main
from gcnkit.estimators.base import BaseEstimator

DOCS = Path(__file__).parents[2] / "docs"
API = (DOCS / "api.md").read_text("utf-8")
# What stands in the first column of the page's tables: a name, and perhaps its parameters.
ENTRIES = [
    entry
    for cell in re.findall(r"^\| (`.*?) \|", API, re.M)
    for entry in re.findall(r"`([\w.]+)(\(.*?\))?`", cell)
]
SHARED = inspect.signature(BaseEstimator).parameters
PUBLIC = {name: getattr(gcnkit, name) for name in gcnkit.__all__}
ESTIMATORS = [c for c in PUBLIC.values() if inspect.isclass(c) and issubclass(c, BaseEstimator)]
COMMAND_PAGES = {"nodes": "columns", "embed": "embeddings"}


def format_signature(function):
    """A signature as the page gives it: without types, and with the shared keywords as one."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not (function in ESTIMATORS and parameter.name in SHARED)
    ]
    if function in ESTIMATORS:
        parameters.append(inspect.Parameter("shared", inspect.Parameter.VAR_KEYWORD))
    return str(inspect.Signature(parameters)).replace("'", '"')


def test_reference_lists_every_public_name():
    public = {*gcnkit.__all__} - {"nn", "datasets"}
    for module in ("nn", "datasets"):
        public |= {f"{module}.{name}" for name in PUBLIC[module].__all__}
    assert public <= {name for name, _ in ENTRIES}


@pytest.mark.parametrize(("name", "parameters"), [entry for entry in ENTRIES if entry[1]])
def test_documented_signature_matches_source(name, parameters):
    first, *rest = name.split(".")
    for owner in ESTIMATORS if first == "model" else [PUBLIC[first]]:
        assert parameters == format_signature(reduce(getattr, rest, owner))


def test_documented_shared_keywords_match_source():
    documented = re.search(r"`\*\*shared` stands for (.*?)\.\s", API, re.S)[1]
    actual = [f"{name}={shared.default!r}".replace("'", '"') for name, shared in SHARED.items()]
    assert re.findall("`(.*?)`", documented) == actual


@pytest.fixture
def list_help_entries(capsys):
    """What ``--help`` lists, at the start of its lines."""

    def list_help_entries(*command):
        assert main([*command, "--help"]) == 0
        return set(re.findall(r"^  ([a-z0-9-]+)", capsys.readouterr().out, re.M))

    return list_help_entries


def test_manual_documents_every_flag(list_help_entries):
    commands = list_help_entries() - {"--help", "--version"}
    assert {"nodes", "predict", "prepare"} <= commands
    missing = []
    for command in sorted(commands):
        names = (
            "command-line",
            "input",
            "output",
            "labels",
            "columns",
            COMMAND_PAGES.get(command, command),
        )
        pages = filter(Path.exists, (DOCS / f"{name}.md" for name in names))
        text = "".join(page.read_text("utf-8") for page in pages)
        assert f"gcnkit {command}" in text
        flags = list_help_entries(command) - set(re.findall(r"--[a-z0-9-]+", text))
        missing += [f"{command} {flag}" for flag in sorted(flags)]
    assert not missing


@pytest.mark.parametrize(
    ("command", "estimator"),
    [
        ("nodes", gcnkit.NodeClassifier),
        ("links", gcnkit.LinkPredictor),
        ("embed", gcnkit.NodeEmbedder),
        ("graphs", gcnkit.GraphClassifier),
        ("text", gcnkit.TextClassifier),
    ],
)
def test_help_lists_every_applicable_keyword(list_help_entries, command, estimator):
    flags = list_help_entries(command)
    for name in estimator().get_params().keys() - {"checkpoints"}:
        if "--" + name.replace("_", "-") not in flags:
            with pytest.raises(gcnkit.InputError, match=f"`{name}` does not apply"):
                estimator(**{name: 0.5 if name == "dropout" else 2}).validate_options()
    assert ("--batch-size" in flags) == (command not in ("embed", "text"))
