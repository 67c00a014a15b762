"""The options of node embedding."""

from dataclasses import dataclass
from typing import Literal, override

from gcnkit.options.base import TrainingOptions


@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingOptions(TrainingOptions):
    """The options of node embedding.

    Attributes:
        method: gcn reads features and embeds new nodes. deepwalk and node2vec read only edges.
        dim: The number of dimensions of each vector.
        spectral: Whether gcn also reads a spectral embedding, which ties the model to this graph.
            By default it does if there are fewer than 64 features.
        walk_length: The number of nodes in a walk of deepwalk or node2vec. By default 40.
        window: The number of steps on each side of a node that form its context. By default 5.
        p: node2vec divides the weight of a step back to the previous node by this.
        q: node2vec divides the weight of a step away from the previous node by this.
        keep: Columns to use as features although they look like ids, labels or splits.
    """

    method: Literal["gcn", "deepwalk", "node2vec"] = "gcn"
    dim: int = 64
    spectral: bool | None = None
    walk_length: int | None = None
    window: int | None = None
    p: float = 1.0
    q: float = 1.0
    keep: tuple[str, ...] = ()

    @override
    def validate_options(self) -> None:
        super().validate_options()
        self._reject_options("to embeddings, whose width is `dim`", "hidden")
        self._reject_options("to embeddings", "batch_size")
        if self.patience:
            self._reject_options("to embeddings, which have nothing to validate on", "patience")
        reason = f'to `method="{self.method}"`'
        if self.method != "node2vec":
            self._reject_options(f"{reason}, only to node2vec", "p", "q")
        if self.method == "gcn":
            reason_for_walks = f"{reason}, only to deepwalk and node2vec"
            self._reject_options(reason_for_walks, "walk_length", "window")
            self._reject_options(f"{reason}, which has only `input_dropout`", "dropout")
        else:
            self._reject_options(reason, "layers", "dropout", "input_dropout", "keep", "spectral")
