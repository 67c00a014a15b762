"""Explanations of a node model's predictions."""

import copy
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gcnkit.explain.effects import Explainer
from gcnkit.explain.explanation import Explanation, build_explanation, find_node_row
from gcnkit.explain.sources import SourceIndex
from gcnkit.graph import GraphData
from gcnkit.tasks.base import TaskModel
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.tasks.nodes.task import NodeTask

type _Entry = tuple[NodeDataset, Explainer]

# The work on the whole graph is kept for as long as both the graph and the model live.
_CACHE: WeakKeyDictionary[GraphData, WeakKeyDictionary[TaskModel, _Entry]] = WeakKeyDictionary()


def explain_node(
    task: NodeTask, model: TaskModel, graph: GraphData, node: Any, top: int
) -> Explanation:
    """Explain the prediction for the id ``node``, by the members that ``predict`` uses for it."""
    row, entries = find_node_row(graph, node), _CACHE.setdefault(graph, WeakKeyDictionary())
    if model not in entries or entries[model][0].inputs.device != task.context.backend.device:
        # An entry that referred to the graph itself would keep it alive.
        dataset = task.load_dataset(model, copy.copy(graph))
        # In batch mode, only the neighborhood's part of the normalized adjacency is computed.
        dataset = replace(dataset, inputs=dataset.inputs.with_batch_mode(True))
        entries[model] = dataset, Explainer(dataset, SourceIndex(model.state.encoder))
    dataset, explainer = entries[model]
    (route,) = task.select_routes(model, dataset, np.array([row]))
    return build_explanation(explainer, route.ensemble, model.state.codec, row, top, task.context)
