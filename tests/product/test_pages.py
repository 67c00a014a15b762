"""Execute each page as written. CONTRIBUTING.md says which blocks are run."""

import os
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import polars as pl
import pytest
import torch

from gcnkit.cli import main

ROOT = Path(__file__).parents[2]
AIR_ROUTES = ROOT / "docs" / "air-routes.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def list_blocks(page):
    """The kind, file name and text of each block that is executed."""
    matches = re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [
        (kind, name, text)
        for kind, name, text in matches
        if name or kind == "python" or (kind == "sh" and "benchmarks/" not in text)
    ]


def run_shell(script, extra_flags):
    """Plain gcnkit commands run in this process, which spares seconds of imports for each."""
    lines = script.replace("\\\n", "").splitlines()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for is_plain, group in groupby(
        lines, lambda line: bool(re.fullmatch(r"gcnkit [^|<>&$]*", line))
    ):
        if not is_plain:
            command = ["bash", "-eo", "pipefail", "-c", "\n".join(group)]
            subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
            continue
        for line in group:
            arguments = shlex.split(line, comments=True)[1:]
            assert main([*arguments, *extra_flags.get(arguments[0], "").split()]) == 0, line


def execute_page(page, **extra_flags):
    """Run the blocks and return their namespace. `extra_flags` gives a command more flags."""
    names = {}
    for kind, name, text in list_blocks(page):
        if kind == "python":
            with torch.random.fork_rng():
                exec(compile(text, str(page), "exec"), names)
        elif kind == "sh":
            run_shell(text, extra_flags)
        elif kind == "text":
            rows = Path(name).read_text("utf-8").splitlines()
            for expected_row in text.splitlines():
                assert any(f"{row},".startswith(f"{expected_row},") for row in rows), expected_row
        else:
            Path(name).write_text(text, "utf-8")
    return names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if list_blocks(page) and page != AIR_ROUTES],
    ids=lambda p: p.stem,
)
def test_page_executes(page):
    execute_page(page)


def test_air_routes_page_executes_with_small_networks(real_data):
    for file in (real_data / "formats").glob("air-routes-*.csv"):
        Path(file.name).symlink_to(file)
    quick_flags = "--no-baselines --no-report --epochs"
    names = execute_page(
        AIR_ROUTES,
        nodes=f"{quick_flags} 30 --recipe spectral",
        links=f"{quick_flags} 5 --recipe paper",
    )
    assert pl.read_csv("countries/predictions.csv", columns="id").height == 3504
    assert names["routes"].height == 3 * names["routes"]["source"].n_unique()
    assert pl.read_csv("why/explanation.csv")["kind"][0] == "neighbour"
    # Always answering US gets a sixth.
    assert names["scored"].height == 350
    assert names["scored"]["right"].mean() > 0.5


@pytest.mark.parametrize(
    "block",
    [
        "```sh\ngcnkit inspect nowhere.csv\n```",
        "```sh\nfalse\ntrue\n```",
        "```python\ngcnkit.load\n```",
        "```text nodes.csv\nann,0\n```",
    ],
)
def test_execute_page_fails_on_wrong_block(block):
    Path("wrong.md").write_text(block)
    with pytest.raises((AssertionError, subprocess.CalledProcessError, NameError)):
        execute_page(Path("wrong.md"))


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def test_links_resolve():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r'(?:\]\(|src=")([\w./-]*)#?([\w-]*)[)"]', read_prose(page)):
            target = page.parent / path if path else page
            if target.exists() and anchor:
                titles = re.findall(r"^#+ (.*)", read_prose(target).lower(), re.M)
                if anchor in {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}:
                    continue
            elif target.exists():
                continue
            broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
