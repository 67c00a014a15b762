"""DeepWalk and node2vec: each node's vector predicts its contexts on random walks.

The loss is skip-gram's softmax. The score of the positives is linear in their vectors, so the mean
of a node's contexts represents all of them, and a sliding sum along each walk computes it.
Negatives are sampled once per epoch. Updates do not race, so the result is reproducible.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, final, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.learners.network import NetworkLearner
from gcnkit.modelfile import stored_as
from gcnkit.models.network import Network
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.nn.sampled_softmax import compute_sampled_softmax_loss
from gcnkit.sampling.walks import RandomWalkSampler
from gcnkit.tasks.embeddings.contrastive import EmbeddingInputs
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule
from gcnkit.training.schedule import Schedule
from gcnkit.transforms.node_matching import IdIndex

# Fewer dimensions are more accurate as principal components of this many than trained directly.
MIN_TRAINING_DIM = 128
_NEGATIVE_COUNT = 256
_VISITS_PER_CHUNK = 1 << 22


@dataclass(frozen=True, kw_only=True)
class SkipGramRecipe(Schedule):
    """The fields are those of ``EmbeddingOptions``."""

    name: str = "deepwalk"
    walk_length: int = 40
    window: int = 5
    p: float = 1.0
    q: float = 1.0


SKIP_GRAM = SkipGramRecipe(lr=0.05, weight_decay=1.5, decay="decoupled", anneal=True, epochs=60)


@stored_as("embedding_table")
@dataclass(frozen=True, eq=False)
class EmbeddingTable:
    """A vector for each training node, by hashed id. An isolated node has zeros."""

    id_index: IdIndex
    vectors: np.ndarray

    def predict_rows(self, dataset: EmbeddingInputs, rows: None, context: RunContext) -> np.ndarray:
        """Return the vectors of all nodes. Raises ``InputError`` if a node is new."""
        ids = dataset.structure.graph.ids
        indices = self.id_index.find_rows(ids)
        if len(new_rows := np.flatnonzero(indices < 0)):
            raise InputError(
                "DeepWalk and node2vec have vectors only for their training nodes, and this graph "
                f"has {format_count(len(new_rows), 'other node')}, such as "
                f'{ids[int(new_rows[0])]!r}. Fit again, or use `method="gcn"`, which embeds new '
                "nodes."
            )
        return self.vectors[indices]


class SkipGramBatch(NamedTuple):
    """Each node's mean context row, the rows of the negatives, and each node's loss weight."""

    positives: Tensor
    negatives: Tensor
    weights: Tensor


@final
class SkipGramModule(TrainingModule[SkipGramBatch]):
    """An epoch is one walk from each node that has an outgoing edge, and one step.

    A row of the weight ``table`` holds a node's own vector, then its vector as a context.
    """

    def __init__(
        self, inputs: EmbeddingInputs, recipe: SkipGramRecipe, dim: int, context: RunContext
    ) -> None:
        adjacency, rng = inputs.structure.graph.adjacency, np.random.default_rng(context.seed)
        self.recipe, self.dim, self.backend = recipe, dim, context.backend
        self._sampler = RandomWalkSampler(adjacency, self.backend, recipe.p, recipe.q)
        starts = np.flatnonzero(np.diff(adjacency.indptr))
        self._starts = torch.from_numpy(starts).to(self.backend.device)
        table = rng.standard_normal((adjacency.shape[0], 2 * dim), np.float32)
        table /= 100
        table[adjacency.sum(0) + adjacency.sum(1) == 0] = 0
        self.network = Network()
        self.network.add_weight("table", torch.from_numpy(table))
        self._rng_state = rng.bit_generator.state

    @override
    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[SkipGramBatch]:
        table, rng = self.network.weights["table"].detach(), streams.generator
        if epoch == 1:  # It has the same seed as the initialization, whose numbers it must skip.
            rng.bit_generator.state = self._rng_state
        sums, counts = self._sum_contexts(table, rng)
        frequencies = counts[:, 0].numpy(force=True).astype(np.float64)
        frequencies /= frequencies.sum()
        # Systematic sampling represents each frequent node in proportion, in every sample.
        quantiles = (np.arange(_NEGATIVE_COUNT) + rng.random()) / _NEGATIVE_COUNT
        order = rng.permutation(len(table))
        indices = np.searchsorted(frequencies[order].cumsum(), quantiles).clip(max=len(table) - 1)
        negatives = table[torch.from_numpy(order[indices])]
        weights = torch.from_numpy(frequencies / 2).float()
        yield SkipGramBatch(sums.div_(counts.clamp(min=1)), negatives, weights)

    @override
    def compute_loss(self, batch: SkipGramBatch, streams: RandomStreams) -> Tensor:
        """Each half of the table is trained to predict the other, which is held constant."""
        matrices = self.network.weights["table"], batch.positives, batch.negatives
        own, context = zip(*(matrix.split(self.dim, 1) for matrix in matrices), strict=True)
        forward = compute_sampled_softmax_loss(own[0], context[1], context[2], batch.weights)
        return forward + compute_sampled_softmax_loss(context[0], own[1], own[2], batch.weights)

    def _sum_contexts(self, table: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return each node's sum of the rows of ``table`` in its windows, and their number."""
        sums, counts = torch.zeros_like(table), table.new_zeros(len(table), 1)
        length = self.recipe.walk_length
        window = min(self.recipe.window, length - 1)
        for starts in self._starts.split(max(_VISITS_PER_CHUNK // length, 1)):
            walks = self._sampler.sample_walks(starts, length, rng)
            self.backend.add_window_sums(walks, window, table, sums)
            self.backend.add_window_sums(walks, window, torch.ones_like(counts), counts)
        return sums, counts


@final
@dataclass(frozen=True)
class SkipGramLearner(NetworkLearner[EmbeddingInputs]):
    recipe: SkipGramRecipe
    dim: int

    @override
    def estimate_cost(
        self, dataset: EmbeddingInputs, split: TrainingSplit, context: RunContext
    ) -> float:
        """Count the dense products of the two softmaxes."""
        products = 4 * dataset.structure.node_count * _NEGATIVE_COUNT * MIN_TRAINING_DIM
        return self.recipe.epochs * products * context.backend.get_cost_model().dense

    @override
    def build_module(
        self, dataset: EmbeddingInputs, split: TrainingSplit, context: RunContext
    ) -> SkipGramModule:
        return SkipGramModule(dataset, self.recipe, max(self.dim, MIN_TRAINING_DIM), context)

    @override
    def build_result(
        self,
        module: SkipGramModule,
        dataset: EmbeddingInputs,
        split: TrainingSplit,
        context: RunContext,
    ) -> FitResult:
        """Keep the normalized sum of each node's two vectors, in ``dim`` principal components."""
        vectors = normalize(torch.add(*module.network.weights["table"].split(module.dim, 1)))
        if self.dim < module.dim:
            axes = torch.linalg.eigh(vectors.T.cov(correction=0).cpu().double()).eigenvectors
            vectors = normalize(vectors @ axes.flip(1)[:, : self.dim].float().to(vectors.device))
        id_index = IdIndex.from_ids(dataset.structure.graph.ids)
        return FitResult(EmbeddingTable(id_index, vectors.numpy(force=True)))
