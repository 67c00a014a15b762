"""Training a link network: edge masks, batches, the loss and validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, final, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from gcnkit.backends import get_backend
from gcnkit.learners.network import NetworkLearner
from gcnkit.models.link_networks import LinkNetwork
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.sampling.neighbors import ReceptiveField
from gcnkit.sampling.receptive_field import ModelInput
from gcnkit.tasks.links.inputs import LinkInputs
from gcnkit.tasks.links.planning import estimate_network_cost
from gcnkit.tasks.links.predictor import LinkNetworkPredictor, build_network
from gcnkit.tasks.links.recipes import MASK_PART_COUNT, LinkRecipe
from gcnkit.tasks.links.split import LabeledPairs, TrainingLinks
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule, Validation
from gcnkit.training.metrics import compute_roc_auc
from gcnkit.training.validation import MAX_EXACT_VALIDATION_ENTRIES, VALIDATION_SAMPLE_SIZE


class PairExamples(NamedTuple):
    """A graph, and ``[2, P]`` pairs on the device of which the first ``link_count`` are links."""

    inputs: LinkInputs
    pairs: Tensor
    link_count: int
    pair_features: Tensor | None = None

    @classmethod
    def from_pairs(
        cls, inputs: LinkInputs, pairs: Tensor, link_count: int, recipe: LinkRecipe
    ) -> PairExamples:
        pairs = pairs.to(inputs.device)
        if recipe.is_autoencoder:
            return cls(inputs, pairs, link_count)
        features = inputs.build_pair_features(recipe.sketch_width).transform_pairs(pairs)
        return cls(inputs, pairs, link_count, features)

    def select_rows(self, rows: np.ndarray) -> PairExamples:
        """Return the pairs ``rows``, which must list the links first."""
        indices = torch.from_numpy(rows).to(self.pairs.device, non_blocking=True)
        features = self.pair_features
        features = None if features is None else features.index_select(0, indices)
        link_count = int(np.count_nonzero(rows < self.link_count))
        return PairExamples(self.inputs, self.pairs.index_select(1, indices), link_count, features)

    def select_links(self, rows: np.ndarray) -> PairExamples:
        """Return the links ``rows``, and as many non-links."""
        return self.select_rows(np.append(rows, rows + self.link_count))


class LinkBatch(NamedTuple):
    """One step. ``pairs`` index the encoder's output rows.

    Attributes:
        adjacency_values, node_features: If given, they replace those of ``model_input``. All masks
            then share one sparsity pattern, and a GPU replays one captured step for them.
    """

    model_input: ModelInput
    pairs: Tensor
    pair_features: Tensor | None
    link_count: int
    adjacency_values: Tensor | None = None
    node_features: Tensor | None = None


class EdgeMaskSampler:
    """Supplies each epoch's training links, which are masked in the graph, and its non-links.

    The adjacency, the degrees and the pair features come from the remaining links, so a training
    link looks as a new one will. A mask is built on first use, and shared by all networks. If the
    recipe masks no links, every epoch has all of them, on the whole graph.
    """

    def __init__(
        self, inputs: LinkInputs, train: TrainingLinks, recipe: LinkRecipe, seed: int
    ) -> None:
        self.inputs, self.train, self.recipe, self.seed = inputs, train, recipe, seed
        self.sizes = recipe.compute_mask_sizes(len(train.links))
        self._masks: dict[int, PairExamples] = {}

    def sample_examples(self, epoch: int, rng: np.random.Generator) -> PairExamples:
        index = (epoch - 1) % self.sizes.mask_count if self.recipe.masks_links else 0
        if index not in self._masks:
            self._masks[index] = self._build_mask(index)
        examples, limit = self._masks[index], self.sizes.links_per_epoch
        if self.recipe.masks_links and examples.link_count > limit:
            examples = examples.select_links(rng.choice(examples.link_count, limit, replace=False))
        if examples.pair_features is not None:
            return examples
        # Without pair features to compute, new non-links cost next to nothing.
        count = examples.link_count
        negatives = self.train.negatives.sample_pairs(count, rng)
        return examples._replace(pairs=torch.hstack([examples.pairs[:, :count], negatives]))

    def _build_mask(self, index: int) -> PairExamples:
        links, size, device = self.train.links, self.sizes.links_per_mask, self.inputs.device
        if not self.recipe.masks_links:
            return PairExamples(self.inputs, torch.from_numpy(links.pairs).to(device), len(links))
        permutation_index, part = divmod(index, MASK_PART_COUNT)
        order = np.random.default_rng([self.seed, 0, permutation_index]).permutation(len(links))
        masked, visible = np.split(np.roll(order, part * size), [size])
        positives = torch.from_numpy(links.pairs.take(masked, 1)).to(device)
        rng = np.random.default_rng([self.seed, 1, index])
        pairs = torch.hstack([positives, self.train.negatives.sample_pairs(size, rng)])
        inputs = self.inputs.with_links(links.select_rows(np.sort(visible)).to_matrix())
        return PairExamples.from_pairs(inputs, pairs, size, self.recipe)


@final
class LinkTrainingModule(TrainingModule[LinkBatch]):
    """Binary cross-entropy in which links and non-links have equal total weight.

    An epoch is one sample from ``sampler``, in one step or divided into mini-batches.
    """

    network: LinkNetwork

    def __init__(
        self, network: LinkNetwork, sampler: EdgeMaskSampler, validation: PairExamples
    ) -> None:
        self.network, self.sampler, self.validation = network, sampler, validation
        self.recipe = sampler.recipe
        self.steps_per_epoch = self.recipe.count_steps(sampler.sizes.links_per_epoch)
        self.has_static_shapes = not self.recipe.batch_size
        # With many masks, each recurs too seldom to repay a capture of its own. On the host,
        # multiplying the masked entries' zeros would only cost time.
        self._shares_pattern = (
            self.recipe.masks_links
            and sampler.sizes.mask_count > MASK_PART_COUNT
            and not get_backend(sampler.inputs.device).uses_host_memory
        )

    @override
    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[LinkBatch]:
        examples = self.sampler.sample_examples(epoch, streams.generator)
        if not self.recipe.batch_size:
            yield self._build_full_batch(examples)
            return
        order = streams.generator.permutation(examples.link_count)
        for rows in np.array_split(order, self.steps_per_epoch):
            seed = streams.scalar_generator.getrandbits(60)
            yield self._sample_batch(examples.select_links(rows), seed)

    @override
    def compute_loss(self, batch: LinkBatch, streams: RandomStreams) -> Tensor:
        return _compute_balanced_loss(self._compute_logits(batch, streams), batch.link_count)

    @override
    def compute_validation(self) -> Validation | None:
        examples, rows = self.validation, np.arange(self.validation.pairs.shape[1])
        if not examples.link_count:
            return None
        if _validates_on_sample(examples.inputs):
            chunks = np.array_split(rows, self.recipe.count_steps(-(-len(rows) // 2)))
            batches = (self._sample_batch(examples.select_rows(chunk), 0) for chunk in chunks)
            logits = torch.cat([self._compute_logits(batch, NO_DROPOUT) for batch in batches])
        else:
            vectors = examples.inputs.encode_nodes(self.network, self.recipe)
            arguments = vectors, examples.pairs, examples.pair_features, NO_DROPOUT
            logits = self.network.decode_pairs(*arguments)
        logits = logits.cpu()
        score = compute_roc_auc(rows < examples.link_count, logits.numpy(force=True))
        return Validation(_compute_balanced_loss(logits, examples.link_count).item(), score)

    def _compute_logits(self, batch: LinkBatch, streams: RandomStreams) -> Tensor:
        model_input = batch.model_input
        if (values := batch.adjacency_values) is not None:
            blocks, features = model_input.field.blocks, batch.node_features
            pattern = blocks[0].pattern
            symmetric = Adjacency(pattern, values, Adjacency(pattern, values))
            inputs = model_input.inputs if features is None else (features,)
            model_input = ModelInput(ReceptiveField((symmetric,) * len(blocks), None), inputs)
        return self.network(model_input, batch.pairs, batch.pair_features, streams)

    def _build_full_batch(self, examples: PairExamples) -> LinkBatch:
        inputs, pairs, link_count, pair_features = examples
        source = self.sampler.inputs if self._shares_pattern else inputs
        if "model_input" not in source.cache:
            source.cache["model_input"] = source.build_model_input(self.network, self.recipe, True)
        batch = LinkBatch(source.cache["model_input"], pairs, pair_features, link_count)
        if not self._shares_pattern:
            return batch
        if "values" not in inputs.cache:
            inputs.cache["values"] = _scatter_values(inputs.adjacency, source.adjacency)
        batch = batch._replace(adjacency_values=inputs.cache["values"])
        if inputs.features is not None:
            return batch
        return batch._replace(node_features=inputs.get_degree_tensor())

    def _sample_batch(self, examples: PairExamples, seed: int) -> LinkBatch:
        inputs, pairs, link_count, pair_features = examples
        nodes, indices = np.unique(pairs.numpy(force=True), return_inverse=True)
        field = inputs.sampler.sample_field(nodes, self.recipe.fanouts, seed)
        features = [inputs.get_node_features(self.recipe)]
        model_input = self.network.encoder.build_nested_input(field, features)
        pairs = torch.from_numpy(indices.reshape(2, -1).astype(np.int32)).to(inputs.device)
        return LinkBatch(model_input, pairs, pair_features, link_count)


@final
@dataclass(frozen=True)
class LinkLearner(NetworkLearner[LinkInputs]):
    """One link network. Learners with the same ``mask_seed`` share their masks."""

    recipe: LinkRecipe
    mask_seed: int

    @override
    def estimate_cost(
        self, dataset: LinkInputs, split: TrainingSplit, context: RunContext
    ) -> float:
        return estimate_network_cost(dataset.plan, dataset.sizes)

    @override
    def build_module(
        self, dataset: LinkInputs, split: TrainingSplit, context: RunContext
    ) -> LinkTrainingModule:
        if self not in dataset.cache:
            dataset.cache[self] = (
                EdgeMaskSampler(dataset, split.train, self.recipe, self.mask_seed),
                _build_validation_examples(dataset, split.validation, self.recipe),
            )
        sampler, validation = dataset.cache[self]
        feature_count = 0 if validation.pair_features is None else validation.pair_features.shape[1]
        network = build_network(self.recipe, dataset, feature_count, context.seed)
        return LinkTrainingModule(network, sampler, validation)

    @override
    def build_result(
        self,
        module: LinkTrainingModule,
        dataset: LinkInputs,
        split: TrainingSplit,
        context: RunContext,
    ) -> FitResult:
        recipe, weights = self.recipe, module.network.export_weights()
        sizes = recipe.hidden, recipe.layers, recipe.sketch_width, recipe.batch_size
        return FitResult(LinkNetworkPredictor(recipe.network, *sizes, weights))


def _build_validation_examples(
    inputs: LinkInputs, examples: LabeledPairs, recipe: LinkRecipe
) -> PairExamples:
    if _validates_on_sample(inputs):
        rng = np.random.default_rng(0)
        links, non_links = (rng.permutation(x, 1)[:, :VALIDATION_SAMPLE_SIZE] for x in examples[:2])
        examples = LabeledPairs(links, non_links)
    pairs = torch.from_numpy(examples.pairs)
    return PairExamples.from_pairs(inputs, pairs, examples.link_count, recipe)


def _scatter_values(subgraph: Adjacency, graph: Adjacency) -> Tensor:
    """Return the values of ``subgraph`` at the entries of ``graph``, and 0 at the others."""
    keys, subgraph_keys = (
        matrix.pattern.compute_row_indices().long() * matrix.shape[1] + matrix.pattern.indices
        for matrix in (graph, subgraph)
    )
    indices = torch.searchsorted(keys, subgraph_keys)
    return torch.zeros_like(graph.values).index_copy_(0, indices, subgraph.values)


def _validates_on_sample(inputs: LinkInputs) -> bool:
    """Return whether training validates on a subset of the pairs, with sampled neighbors."""
    return inputs.structure.is_batched and inputs.graph.matrix.nnz > MAX_EXACT_VALIDATION_ENTRIES


def _compute_balanced_loss(logits: Tensor, link_count: int) -> Tensor:
    positives, negatives = logits.split([link_count, len(logits) - link_count])
    return softplus(-positives).mean() + softplus(negatives).mean()
