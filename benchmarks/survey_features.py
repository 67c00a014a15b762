"""What the survey asks of gcnkit, on the command line and in Python.

A feature's ``build_call`` takes an input's directory, and returns the function to time.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import gcnkit

EPOCHS, FEW_EPOCHS, TOP_K = 10, 3, 10
ALL_INPUTS = ("columns", "star", "chain", "dense", "components", "classes", "ids")
DOCUMENT_INPUTS = ("columns", "classes")
PAPER_OPTIONS = {"recipe": "paper", "epochs": EPOCHS, "patience": 0}
AUTO_OPTIONS = {"effort": "quick", "epochs": FEW_EPOCHS}
FIT_ONLY_FLAGS = ("--no-baselines", "--no-report")


class Feature(NamedTuple):
    """One row group of the survey.

    Attributes:
        build_command: Maps an input's directory to the arguments of ``gcnkit``.
        large_inputs: The inputs that the default run takes at full size.
        inputs: Those that it can take at all. Cold runs take the first.
        prerequisite: The feature whose saved model it starts from.
        command_inputs: The large inputs that the default run also gives to the command.
    """

    build_call: Callable | None
    build_command: Callable | None
    large_inputs: tuple[str, ...]
    inputs: tuple[str, ...] = ALL_INPUTS
    prerequisite: str | None = None
    command_inputs: tuple[str, ...] = ()


def list_paths(directory):
    return (
        directory / "edges.csv",
        directory / "nodes.csv",
        next(directory.glob("features.*"), None),
    )


def list_file_arguments(directory):
    edges, nodes, features = list_paths(directory)
    return [edges, "--nodes", nodes, *(["--features", features] if features else [])]


def get_model_path(directory, name):
    return directory / f"{name}.safetensors"


def read_hub_id(directory):
    return (directory / "hub.txt").read_text()


@lru_cache(maxsize=2)
def load_graph(directory):
    return gcnkit.read_graph(*list_paths(directory))


def load_collection(directory):
    return gcnkit.read_graphs(directory / "members.csv", graphs=directory / "graphs.csv")


def load_documents(directory):
    return gcnkit.read_documents(directory / "documents.csv")


# For each command that fits: the arguments of ``fit``, and the same on the command line.
LABEL_FLAGS = ("--label", "label", "--split", "split")
TASKS = {
    "nodes": (
        lambda path: (load_graph(path), "label", "split"),
        lambda path: [*list_file_arguments(path), *LABEL_FLAGS, *FIT_ONLY_FLAGS],
    ),
    "links": (
        lambda path: (load_graph(path),),
        lambda path: [*list_file_arguments(path), *FIT_ONLY_FLAGS],
    ),
    "embed": (
        lambda path: (load_graph(path),),
        lambda path: [*list_file_arguments(path), "--no-report"],
    ),
    "graphs": (
        lambda path: (load_collection(path), "label", "split"),
        lambda path: [
            path / "members.csv",
            "--graphs",
            path / "graphs.csv",
            *LABEL_FLAGS,
            *FIT_ONLY_FLAGS,
        ],
    ),
    "text": (
        lambda path: (load_documents(path), "text", "label", "split"),
        lambda path: [path / "documents.csv", "--text", "text", *LABEL_FLAGS, *FIT_ONLY_FLAGS],
    ),
}


def define_fit_feature(task, estimator, options, large_inputs, inputs=ALL_INPUTS):
    list_arguments, list_flags = TASKS[task]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return Feature(
        lambda path: partial(getattr(gcnkit, estimator)(**options).fit, *list_arguments(path)),
        lambda path: [task, *list_flags(path), *flags],
        large_inputs,
        inputs,
    )


def define_predict_feature(
    prerequisite,
    large_inputs,
    inputs=ALL_INPUTS,
    load_data=load_graph,
    list_flags=list_file_arguments,
):
    return Feature(
        lambda path: partial(
            gcnkit.load(get_model_path(path, prerequisite)).predict, load_data(path)
        ),
        lambda path: ["predict", get_model_path(path, prerequisite), *list_flags(path)],
        large_inputs,
        inputs,
        prerequisite,
    )


def define_explain_feature(prerequisite, large_inputs):
    return Feature(
        lambda path: partial(
            gcnkit.load(get_model_path(path, prerequisite)).explain,
            load_graph(path),
            read_hub_id(path),
        ),
        lambda path: [
            "explain",
            get_model_path(path, prerequisite),
            *list_file_arguments(path),
            "--node",
            read_hub_id(path),
        ],
        large_inputs,
        prerequisite=prerequisite,
    )


def build_report_call(directory):
    model = gcnkit.NodeClassifier(**PAPER_OPTIONS).fit(load_graph(directory), "label", "split")
    return partial(model.report, directory / "report.html", baselines=False)


def build_baselines_call(directory):

    model = gcnkit.NodeClassifier(**PAPER_OPTIONS).fit(load_graph(directory), "label", "split")
    return model.compare_baselines


def build_command_without(flag):
    """Return the command builder of ``nodes-paper``, without ``flag``."""
    return lambda path: [
        argument for argument in FEATURES["nodes-paper"].build_command(path) if argument != flag
    ]


GRAPH_OPTIONS = {"recipe": "paper", "epochs": FEW_EPOCHS, "patience": 0, "batch_size": 128}
MODEL_INPUTS = ("columns", "chain", "classes", "ids")
FEATURES = {
    "read": Feature(lambda path: partial(gcnkit.read_graph, *list_paths(path)), None, ALL_INPUTS),
    "inspect": Feature(
        None,
        lambda path: ["inspect", *list_file_arguments(path)],
        ALL_INPUTS,
        command_inputs=ALL_INPUTS,
    ),
    "prepare": Feature(
        lambda path: partial(
            gcnkit.prepare, *list_paths(path), out=path / "prepared", overwrite=True
        ),
        lambda path: ["prepare", *list_file_arguments(path)],
        ("star", "columns", "ids"),
    ),
    "nodes-paper": define_fit_feature("nodes", "NodeClassifier", PAPER_OPTIONS, ALL_INPUTS),
    "nodes": define_fit_feature("nodes", "NodeClassifier", AUTO_OPTIONS, ALL_INPUTS),
    "numbers": define_fit_feature(
        "nodes", "NodeRegressor", AUTO_OPTIONS | {"task": "number"}, ("classes",)
    ),
    "predict-paper": define_predict_feature("nodes-paper", ALL_INPUTS),
    "predict": define_predict_feature("nodes", ALL_INPUTS),
    "explain-paper": define_explain_feature("nodes-paper", ("chain", "dense", "components")),
    "explain": define_explain_feature("nodes", ALL_INPUTS),
    "baselines": Feature(
        build_baselines_call, build_command_without("--no-baselines"), ("chain", "dense")
    ),
    "report": Feature(
        build_report_call, build_command_without("--no-report"), ("star", "dense", "classes", "ids")
    ),
    "save": Feature(
        lambda path: partial(
            gcnkit.load(get_model_path(path, "nodes-paper")).save, get_model_path(path, "copy")
        ),
        None,
        MODEL_INPUTS,
        prerequisite="nodes-paper",
    ),
    "load": Feature(
        lambda path: partial(gcnkit.load, get_model_path(path, "nodes-paper")),
        None,
        MODEL_INPUTS,
        prerequisite="nodes-paper",
    ),
    "links-paper": define_fit_feature(
        "links", "LinkPredictor", PAPER_OPTIONS, ("columns", "components")
    ),
    "links": define_fit_feature("links", "LinkPredictor", AUTO_OPTIONS, ("chain", "dense", "ids")),
    "top-k-paper": define_predict_feature("links-paper", ("columns",)),
    "top-k": define_predict_feature("links", ("chain", "dense")),
    "embed": define_fit_feature(
        "embed", "NodeEmbedder", {"epochs": FEW_EPOCHS}, ("columns", "dense")
    ),
    "deepwalk": define_fit_feature(
        "embed", "NodeEmbedder", {"method": "deepwalk", "epochs": FEW_EPOCHS}, ("chain", "dense")
    ),
    "graphs-paper": define_fit_feature(
        "graphs", "GraphClassifier", GRAPH_OPTIONS, ("components",), ("components",)
    ),
    "graphs": define_fit_feature(
        "graphs", "GraphClassifier", AUTO_OPTIONS, ("components",), ("components",)
    ),
    "text": define_fit_feature(
        "text", "TextClassifier", AUTO_OPTIONS, DOCUMENT_INPUTS, DOCUMENT_INPUTS
    ),
    "predict-text": define_predict_feature(
        "text",
        DOCUMENT_INPUTS,
        DOCUMENT_INPUTS,
        load_documents,
        lambda path: [path / "documents.csv"],
    ),
}


def build_call(name, directory):
    return FEATURES[name].build_call(directory)


def save_model(name, directory, model):
    model.save(get_model_path(directory, name))
