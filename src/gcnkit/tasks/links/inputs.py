"""A graph as the link networks read it, and the stored state that it is derived with."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.pair_operators import SortedGraph
from gcnkit.graph import GraphData
from gcnkit.modelfile import stored_as
from gcnkit.models.link_networks import LinkNetwork
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.sampling.neighbors import NeighborSampler
from gcnkit.sampling.receptive_field import FeatureStore, ModelInput
from gcnkit.tasks.links.planning import GraphSizes
from gcnkit.tasks.links.recipes import LinkPlan, LinkRecipe
from gcnkit.training.distributed import SINGLE_PROCESS
from gcnkit.training.inference import infer_layerwise
from gcnkit.transforms.degree_features import compute_degree_features
from gcnkit.transforms.encoding import encode_features
from gcnkit.transforms.feature_weighting import FeatureWeighting
from gcnkit.transforms.input_state import InputConfig, InputState
from gcnkit.transforms.inputs import GraphInputs, TrainingInputs
from gcnkit.transforms.pair_features import PairFeatures, compute_sketches

# The symmetrically normalized adjacency, and identity features.
_CONFIG = InputConfig()
# The lower bound keeps a nearly constant degree feature, as on a grid, from being amplified.
_MIN_DEGREE_SPREAD, _MAX_DEGREE_MAGNITUDE = 0.15, 6


@stored_as("link_state")
@dataclass(frozen=True, eq=False)
class LinkState:
    """What a link model keeps of its training graph.

    Attributes:
        inputs: It has hashed ids only for an auto-encoder on identity features.
        weighting: None without features.
        degree_spread: The standard deviation of each degree feature. None for an auto-encoder.
        candidate_scale: The factor on the default number of candidates, chosen on validation.
    """

    encoder: FeatureEncoder
    inputs: InputState
    weighting: FeatureWeighting | None
    degree_spread: np.ndarray | None
    is_bipartite: bool
    candidate_scale: int = 1


@dataclass(frozen=True, eq=False)
class LinkInputs:
    """A graph's nodes and features with some of its links. Nothing here depends on the others.

    Attributes:
        structure: The symmetric links, without self-loops or features. If it ``is_batched``, no
            normalized copy of them is kept.
        sides: As from ``find_sides``.
        cache: Values that several networks share.
    """

    structure: GraphInputs
    features: FeatureStore | None
    state: LinkState
    sides: np.ndarray
    plan: LinkPlan
    sizes: GraphSizes
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def fit_state(
        cls,
        graph: GraphData,
        links: sp.csr_array,
        encoder: FeatureEncoder,
        sides: np.ndarray,
        plan: LinkPlan,
        sizes: GraphSizes,
    ) -> Self:
        """Return the inputs of the training ``links``, with the state fitted on them."""
        recipe, weighting, features = plan.recipe, None, None
        if (encoded := encode_features(encoder, graph)) is not None:
            weighting, matrix = FeatureWeighting.fit_transform(encoded, recipe.is_autoencoder)
            features = FeatureStore(matrix, sizes.device)
        bare = GraphData.from_adjacency(graph.ids, links)
        structure = TrainingInputs(bare, None, sizes.device, is_batched=bool(recipe.batch_size))
        uses_identity = recipe.is_autoencoder and features is None
        input_state = structure.export_state([_CONFIG] if uses_identity else [])
        raw = None if recipe.is_autoencoder else compute_degree_features(links, None)
        spread = None if raw is None else raw.std(0)
        state = LinkState(encoder, input_state, weighting, spread, bool(sides.any()))
        inputs = cls(structure, features, state, sides, plan, sizes)
        if raw is not None:
            vars(inputs)["degree_features"] = inputs._standardize_degrees(raw)
        return inputs

    def with_links(self, links: sp.csr_array) -> Self:
        """Return the inputs of the same nodes with other ``links``, and an empty cache."""
        return replace(self, structure=self.structure.with_edges(links, self.state.inputs))

    @property
    def device(self) -> torch.device:
        return self.structure.device

    @property
    def adjacency(self) -> Adjacency:
        return self.structure.get_operator(_CONFIG).adjacency

    @property
    def sampler(self) -> NeighborSampler:
        return self.structure.get_sampler(_CONFIG)

    @cached_property
    def graph(self) -> SortedGraph:
        return SortedGraph(self.structure.symmetric_adjacency)

    @cached_property
    def degree_features(self) -> FeatureStore:
        """They are centered on this graph, so that a denser graph does not shift them."""
        return self._standardize_degrees(compute_degree_features(self.graph.matrix, None))

    def get_degree_tensor(self) -> Tensor:
        return cast(Tensor, self.degree_features.gather_rows(None))

    def get_node_features(self, recipe: LinkRecipe) -> FeatureStore:
        """Return the encoder's input. Without features: identity features, or degree features."""
        if self.features is not None:
            return self.features
        if recipe.is_autoencoder:
            return self.structure.get_features(_CONFIG)[0]
        return self.degree_features

    def build_model_input(
        self, network: LinkNetwork, recipe: LinkRecipe, is_training: bool
    ) -> ModelInput:
        """Return the input with which ``network`` encodes all nodes at once."""
        operator, features = self.structure.get_operator(_CONFIG), self.get_node_features(recipe)
        return network.encoder.build_input(operator, [features], None, is_training)

    def encode_nodes(self, network: LinkNetwork, recipe: LinkRecipe) -> Tensor:
        """Return the exact vectors of all nodes, on the device."""
        if self.structure.is_batched:
            features = [self.get_node_features(recipe)]
            outputs = infer_layerwise(network.encoder, self.sampler, features, None, SINGLE_PROCESS)
        else:
            outputs = network.encoder(self.build_model_input(network, recipe, False), NO_DROPOUT)
        return network.normalize_vectors(outputs).to(self.device)

    def build_pair_features(self, sketch_width: int) -> PairFeatures:
        """Compute ``sketch_width`` random projections per node. The result is not cached."""
        ids, sketches = self.structure.graph.ids, []
        if sketch_width:
            adjacency = (
                self.sampler.slice_rows(np.arange(len(ids)), self.device)
                if self.structure.is_batched
                else self.adjacency
            )
            sketches = compute_sketches(self.graph.matrix, adjacency, ids, sketch_width)
        degrees, backend = self.get_degree_tensor(), get_backend(self.device)
        return PairFeatures(self.graph, degrees, sketches, self.features, backend)

    def _standardize_degrees(self, raw: np.ndarray) -> FeatureStore:
        assert self.state.degree_spread is not None
        values = (raw - raw.mean(0)) / np.maximum(self.state.degree_spread, _MIN_DEGREE_SPREAD)
        return FeatureStore(values.clip(-_MAX_DEGREE_MAGNITUDE, _MAX_DEGREE_MAGNITUDE), self.device)
