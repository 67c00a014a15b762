"""A trained link network as an ensemble member, and an ensemble as a scorer of pairs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gcnkit.modelfile import stored_as
from gcnkit.models.link_networks import GraphAutoEncoder, LinkNetwork, PairNetwork
from gcnkit.models.network import ModelConfig
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.sampling.retrieval import PairScorer, Retriever
from gcnkit.tasks.links.inputs import LinkInputs
from gcnkit.tasks.links.recipes import LinkRecipe
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import Ensemble

# The pairs whose features are in memory at once.
_CHUNK_SIZE = 1 << 18


def build_network(
    recipe: LinkRecipe, inputs: LinkInputs, pair_feature_count: int, seed: int
) -> LinkNetwork:
    config = ModelConfig(
        inputs=(inputs.get_node_features(recipe).width,),
        hidden=recipe.hidden,
        outputs=recipe.hidden,
        layers=recipe.layers,
        dropout=recipe.dropout,
        input_dropout=recipe.input_dropout,
    )
    if recipe.is_autoencoder:
        return GraphAutoEncoder(config, seed)
    return PairNetwork(config, pair_feature_count, recipe.pair_feature_dropout, seed)


@stored_as("link_network")
@dataclass(frozen=True, eq=False)
class LinkNetworkPredictor:
    """The weights of one network, with the fields of its ``LinkRecipe`` that inference reads."""

    network: str
    hidden: int
    layers: int
    sketch_width: int
    batch_size: int | None
    weights: dict[str, np.ndarray]

    @property
    def recipe(self) -> LinkRecipe:
        return LinkRecipe(
            name=self.network,
            network=self.network,
            hidden=self.hidden,
            layers=self.layers,
            sketch_width=self.sketch_width,
            batch_size=self.batch_size,
        )

    def get_vectors(self, inputs: LinkInputs) -> Tensor:
        """Return the ``[N, D]`` node vectors, which are cached in ``inputs``."""
        return self._encode_graph(inputs)[1]

    def predict_rows(
        self, dataset: LinkInputs, rows: np.ndarray, context: RunContext
    ) -> np.ndarray:
        """Return the logits of the ``[2, P]`` pairs ``rows``."""
        network, vectors = self._encode_graph(dataset)
        pairs = torch.from_numpy(rows).to(dataset.device)
        if self.recipe.is_autoencoder:
            return network.decode_pairs(vectors, pairs, None, NO_DROPOUT).numpy(force=True)
        cache = dataset.cache
        if (key := ("pair_features", self.sketch_width)) not in cache:
            cache[key] = dataset.build_pair_features(self.sketch_width), None, None
        if cache[key][1] is not rows:  # The members of an ensemble score the same pairs in turn.
            cache[key] = cache[key][0], rows, cache[key][0].transform_pairs(pairs)
        size = 4 * context.backend.chunk_row_count
        chunks = zip(pairs.split(size, 1), cache[key][2].split(size), strict=True)
        logits = [network.decode_pairs(vectors, *chunk, NO_DROPOUT) for chunk in chunks]
        return torch.cat(logits).numpy(force=True)

    def _encode_graph(self, inputs: LinkInputs) -> tuple[LinkNetwork, Tensor]:
        if self not in inputs.cache:
            network = build_network(self.recipe, inputs, len(self.weights.get("pair_skip", ())), 0)
            network.load_weights(self.weights, inputs.device)
            inputs.cache[self] = network, inputs.encode_nodes(network, self.recipe)
        return inputs.cache[self]


def score_pairs(
    ensemble: Ensemble, inputs: LinkInputs, context: RunContext, pairs: np.ndarray
) -> np.ndarray:
    """Return the mean logit of the ensemble's members for each of the ``[2, P]`` pairs."""
    logits = np.empty(pairs.shape[1], np.float32)
    for start in range(0, len(logits), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        logits[rows] = ensemble.predict_rows(inputs, pairs[:, rows], context)
    return logits


def build_retriever(ensemble: Ensemble, inputs: LinkInputs, context: RunContext) -> Retriever:
    """Return the top-k search for ``ensemble``. Candidates come from its first member's vectors."""
    scorer = PairScorer(partial(score_pairs, ensemble, inputs, context))
    first = ensemble.active_members[0].predictor
    if isinstance(first, LinkNetworkPredictor):
        is_dot_product = first.recipe.is_autoencoder
        if is_dot_product or inputs.features is not None:
            scorer = PairScorer(scorer.score_pairs, first.get_vectors(inputs), is_dot_product)
    return Retriever(scorer, inputs.graph, inputs.sides, context.backend)
