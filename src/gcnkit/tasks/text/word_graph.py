"""The text recipes, their graph of documents and words, and how any document attaches to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit.graph import Table
from gcnkit.modelfile import stored_as
from gcnkit.nn.normalization import normalize_adjacency
from gcnkit.preprocessing.text import Tokens, Vocabulary, compute_positive_pmi
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator
from gcnkit.training.schedule import Schedule

_MAX_WORDS = 100_000


@dataclass(frozen=True, kw_only=True)
class TextRecipe(Schedule):
    """A graph of documents and words, and a convolutional network without biases on it.

    Attributes:
        hidden, layers, dropout, input_dropout: As in ``ModelConfig``.
        edge_dropout: The dropout rate of a document's edges in the last layer.
        is_sublinear, min_count: As for ``Vocabulary``.
        pmi_scale: A factor on the edges between words.
        gain: A factor on the normalized adjacency.
    """

    name: str
    hidden: int
    layers: int = 2
    dropout: float = 0.5
    input_dropout: float = 0.0
    edge_dropout: float = 0.0
    is_sublinear: bool = False
    min_count: int = 1
    pmi_scale: float = 1.0
    normalization: Literal["symmetric", "mean"] = "symmetric"
    gain: float = 1.0


# Yao, Mao and Luo, AAAI 2019.
PAPER = TextRecipe(name="paper", hidden=200, min_count=5, lr=0.02, patience=10, stopping="window")
# Unit-norm TF-IDF weights are small, so PMI is scaled down to match. Mean normalization makes the
# output scale independent of the corpus, and the gain compensates for the low variance of a mean.
GRAPH = TextRecipe(
    name="graph",
    hidden=64,
    is_sublinear=True,
    min_count=2,
    pmi_scale=0.02,
    normalization="mean",
    gain=8.0,
    edge_dropout=0.5,
    lr=0.03,
    weight_decay=2e-5,
    anneal=True,
    epochs=100,
    validate_every=5,
    # Keep the last weights: a few hundred validation documents select an epoch mostly by chance.
    stopping="window",
)


@stored_as("word_nodes")
@dataclass(frozen=True, eq=False)
class WordNodes:
    """The words of the training graph with their degrees, and its normalization."""

    vocabulary: Vocabulary
    degrees: np.ndarray
    normalization: str
    gain: float

    def attach_documents(self, tokens: Tokens) -> tuple[sp.csr_array, np.ndarray]:
        """Return the documents' rows of Â: the ``[n, words]`` edges and ``[n, 1]`` self-loops.

        For a document of the training graph, these are the values that it has there.
        """
        edges = self.vocabulary.compute_tfidf(tokens.hashed_words)
        document_degrees = _compute_degrees(edges)
        divisors = document_degrees.repeat(np.diff(edges.indptr))
        if self.normalization == "symmetric":
            divisors = np.sqrt(divisors) * np.sqrt(self.degrees[edges.indices])
        edges.data *= self.gain / divisors
        return edges, self.gain / document_degrees[:, None]


class WordGraph(NamedTuple):
    """TF-IDF joins a document to its words, and positive PMI joins words. Documents come first.

    Attributes:
        features: The sparse identity matrix.
        edge_count: The number of joined pairs of nodes.
    """

    words: WordNodes
    operator: GraphOperator
    features: FeatureStore
    edge_count: int

    @classmethod
    def from_tokens(
        cls, tokens: Tokens, recipe: TextRecipe, window: int, device: torch.device
    ) -> Self:
        terms, document_count = tokens.hashed_words, tokens.document_count
        vocabulary = Vocabulary.fit(terms, recipe.is_sublinear, _MAX_WORDS, recipe.min_count)
        tfidf = vocabulary.compute_tfidf(terms)
        rows, indices = vocabulary.index_terms(terms)
        pmi = compute_positive_pmi(rows, indices, len(vocabulary), window, vocabulary.max_length)
        pmi.data *= recipe.pmi_scale
        zeros = sp.csr_array((document_count, document_count), dtype=np.float32)
        edges = sp.block_array([[zeros, tfidf], [tfidf.T.tocsr(), pmi]], format="csr")
        del pmi
        matrix = normalize_adjacency(edges, normalization=recipe.normalization).to_scipy()
        matrix.data *= recipe.gain
        degrees = _compute_degrees(edges)[document_count:]
        return cls(
            WordNodes(vocabulary, degrees, recipe.normalization, recipe.gain),
            GraphOperator([matrix], device),
            FeatureStore(sp.eye_array(matrix.shape[0], dtype="float32", format="csr"), device),
            edges.nnz // 2,
        )


@dataclass(frozen=True, eq=False)
class Corpus:
    """The dataset of the text task.

    Attributes:
        table: The ids, and the texts as the only column.
        graph: Only while fitting.
    """

    table: Table
    tokens: Tokens
    words: WordNodes
    graph: WordGraph | None = None

    @cached_property
    def document_adjacency(self) -> tuple[sp.csr_array, np.ndarray]:
        return self.words.attach_documents(self.tokens)


def _compute_degrees(edges: sp.csr_array) -> np.ndarray:
    """Return the weighted degrees, including the self-loop."""
    return (1 + edges.sum(axis=1, dtype=np.float64)).astype(np.float32)
