"""Loading a saved estimator."""

import os
from collections.abc import Callable
from typing import Any

from gcnkit.errors import InputError
from gcnkit.modelfile.codec import SchemaError, decode_value
from gcnkit.modelfile.container import read_versioned_state
from gcnkit.modelfile.schema import FORMAT_VERSION
lazy from gcnkit.estimators.embeddings import NodeEmbedder
lazy from gcnkit.estimators.graphs import GraphClassifier, GraphRegressor
lazy from gcnkit.estimators.links import LinkPredictor
lazy from gcnkit.estimators.nodes import NodeClassifier, NodeRegressor
lazy from gcnkit.estimators.text import TextClassifier
lazy from gcnkit.modelfile.migrations import migrate_estimator

# Each class is behind a function, so that loading one estimator imports no other task.
_ESTIMATOR_CLASSES: dict[str, Callable[[], Any]] = {
    "NodeClassifier": lambda: NodeClassifier,
    "NodeRegressor": lambda: NodeRegressor,
    "LinkPredictor": lambda: LinkPredictor,
    "NodeEmbedder": lambda: NodeEmbedder,
    "GraphClassifier": lambda: GraphClassifier,
    "GraphRegressor": lambda: GraphRegressor,
    "TextClassifier": lambda: TextClassifier,
}


def load(path: str | os.PathLike[str], device: str = "cpu", memory: str | int | None = None) -> Any:
    """Return the fitted estimator that ``save`` wrote. Loading runs no code from the file.

    Raises:
        InputError: The file is not a complete gcnkit model that this version can read.
    """
    version, state = read_versioned_state(path)
    if (name := state.get("estimator")) not in _ESTIMATOR_CLASSES:
        raise InputError(
            f"{path} holds a {name}, which this version of gcnkit does not have. Upgrade gcnkit."
        )
    estimator_class = _ESTIMATOR_CLASSES[name]()  # Importing it registers its records.
    try:
        saved = decode_value(state if version == FORMAT_VERSION else migrate_estimator(state))
    except (SchemaError, KeyError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"The model file {path} does not match model format {version}: {problem}. "
            "Copy it again, or fit the model again."
        ) from error
    return estimator_class.restore_estimator(saved, device=device, memory=memory)
