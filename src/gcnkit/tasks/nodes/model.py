"""A recipe's network applied to a graph, and its stored form."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gcnkit.modelfile import stored_as
from gcnkit.models.node_networks import NETWORKS, ModelConfig, NodeNetwork
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.preprocessing.examples import Examples
from gcnkit.sampling.neighbors import NeighborSampler
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator, Rows
from gcnkit.training.context import RunContext
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup
from gcnkit.training.inference import infer_layerwise
from gcnkit.training.objectives import Objective
from gcnkit.training.recipe import Recipe
from gcnkit.transforms.inputs import GraphInputs


@dataclass(frozen=True, eq=False)
class NodeDataset:
    """What node learners and predictors receive.

    Attributes:
        input_labels: The labels that networks read when they validate or predict.
        has_remote_targets: Whether the nodes to predict are far from all training labels, unlike
            the validation nodes. In a fit, ``input_labels`` is then empty.
        is_refitted: Whether the selected networks are trained again, so that work is reserved.
    """

    inputs: GraphInputs
    objective: Objective
    input_labels: Examples
    has_remote_targets: bool = False
    is_refitted: bool = False

    def __len__(self) -> int:
        return self.inputs.node_count


class NodeModel:
    """A recipe's network with the operator and the features that it reads.

    Args:
        seed: Initializes the weights. With None they are left for ``network.load_weights``.
    """

    def __init__(self, recipe: Recipe, dataset: NodeDataset, seed: int | None) -> None:
        self.recipe, self.dataset, inputs = recipe, dataset, dataset.inputs
        self.operator: GraphOperator | NeighborSampler = (
            inputs.get_sampler(recipe) if inputs.is_batched else inputs.get_operator(recipe)
        )
        self.features = inputs.get_features(recipe)
        if recipe.labels:
            self.features.append(_build_label_features(dataset, dataset.input_labels))
        # Input dropout acts on the first matrix, and the few degree columns cannot spare any.
        starts_with_degrees = inputs.encoded is None and (recipe.degrees or recipe.counts)
        config = ModelConfig(
            tuple(store.width for store in self.features),
            recipe.hidden,
            dataset.objective.outputs,
            recipe.layers,
            self.operator.channel_count,
            recipe.bias,
            recipe.rectify_inputs,
            recipe.dropout,
            0 if starts_with_degrees else recipe.input_dropout,
            recipe.node_dropout,
        )
        self.network: NodeNetwork = NETWORKS[recipe.network](config, seed)

    def get_training_features(self, examples: Examples) -> list[FeatureStore]:
        """Return ``features``, with ``examples`` as the input labels."""
        if not self.recipe.labels or examples is self.dataset.input_labels:
            return self.features
        return [*self.features[:-1], _build_label_features(self.dataset, examples)]

    def compute_outputs(
        self, rows: Rows = None, embed: bool = False, group: ProcessGroup = SINGLE_PROCESS
    ) -> Tensor:
        """Return the raw outputs of ``rows``, or with ``embed`` their last hidden layer."""
        network, operator = self.network, self.operator
        if isinstance(operator, NeighborSampler):
            return infer_layerwise(network, operator, self.features, rows, group, embed)
        if rows is not None and network.count_hops(embed) < self.recipe.layers:
            # The blocks of a pruned input lead to the rows of the last layer only.
            return self.compute_outputs(None, embed)[rows]
        model_input = network.build_input(operator, self.features, rows, False)
        if embed:
            return network(model_input, NO_DROPOUT, True)
        return network.compile_inference(model_input)()


@stored_as("node_predictor")
@dataclass(frozen=True, eq=False)
class NodePredictor:
    """A trained node network."""

    recipe: Recipe
    weights: dict[str, np.ndarray]

    def build_model(self, dataset: NodeDataset) -> NodeModel:
        model = NodeModel(self.recipe, dataset, None)
        model.network.load_weights(self.weights, dataset.inputs.device)
        return model

    def predict_rows(self, dataset: NodeDataset, rows: Rows, context: RunContext) -> Tensor:
        return self.build_model(dataset).compute_outputs(rows, group=context.process_group)


def _build_label_features(dataset: NodeDataset, examples: Examples) -> FeatureStore:
    """Return the encoded labels of ``examples``, with an empty row for every other node."""
    encoded = dataset.objective.encode_labels(examples.y)
    counts = np.zeros(len(dataset) + 1, np.int64)
    counts[examples.rows + 1] = np.diff(encoded.indptr)
    shape = len(dataset), encoded.shape[1]
    matrix = sp.csr_array((encoded.data, encoded.indices, counts.cumsum()), shape)
    return FeatureStore(matrix, dataset.inputs.device)
