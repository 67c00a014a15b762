"""The operation counts of the link networks, and the plan that the shared planner accepts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import scipy.sparse as sp
import torch

from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.options.base import parse_fanout
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.storage.limits import check_memory
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.links.recipes import (
    AUTO,
    FEATURELESS,
    MASK_PART_COUNT,
    PAPER,
    LinkPlan,
    LinkRecipe,
)
from gcnkit.training import planner
from gcnkit.training.cost_model import Cost, CostModel, estimate_receptive_field
from gcnkit.transforms.feature_scaling import prefers_sparse_layout
from gcnkit.transforms.pair_features import SKETCH_POWERS

_NETWORK_COUNTS = {"quick": 1, "normal": 3, "thorough": 8}
# With more links than this one network varies little, and averaging gains less than it costs.
_MAX_ENSEMBLE_LINKS = 20_000
_MIN_BATCH_SIZE = 64
_FANOUT = (10, 5)
# Hops beyond the second are dropped while a step reads more nodes than this.
_MAX_FIELD_NODES = 100_000
# The widths of the vectors and the sketches on a large graph, and the minimum of either.
_LARGE_GRAPH_HIDDEN, _LARGE_GRAPH_SKETCH_WIDTH, _MIN_WIDTH = 64, 32, 32
# With more links than this, a single mask covers few of them.
_MAX_MULTI_MASK_LINKS = 1_000_000
# A reduction is applied only if it saves this fraction of the memory.
_MIN_SAVING = 0.02

_SAMPLE_ROWS, _DEGREE_COLUMNS, _CALLS_PER_STEP = 1000, 10, 80
# Bytes for the graph with its split and the temporaries of the degree features.
_GRAPH_BYTES_PER_LINK, _GRAPH_BYTES_PER_NODE = 90, 200
# Bytes for one ``LinkInputs``, and what a normalized adjacency adds to them.
_INPUT_BYTES_PER_LINK, _INPUT_BYTES_PER_NODE, _NORMALIZED_BYTES_PER_LINK = 16, 70, 32
# Bytes for each pair that a step decodes, apart from its vectors.
_BYTES_PER_PAIR = 1000


class GraphSizes(NamedTuple):
    """The sizes of a graph, known before its links or features are copied.

    Attributes:
        adjacency: Only its shape and row lengths are read.
        column_count, values_per_row: The width of the encoded features, and the stored values.
    """

    adjacency: sp.csr_array
    link_count: int
    train_count: int
    column_count: int
    values_per_row: float
    device: torch.device

    @classmethod
    def from_graph(
        cls, graph: GraphData, encoder: FeatureEncoder, device: torch.device
    ) -> GraphSizes:
        sample = encoder.transform(graph.node_table, slice(0, min(graph.num_nodes, _SAMPLE_ROWS)))
        values_per_row = float(encoder.width)
        if sample is not None and prefers_sparse_layout(sample):
            values_per_row = (sample != 0).sum() / sample.shape[0]
        count = graph.adjacency.nnz // (1 if graph.directed else 2)
        return cls(graph.undirected_adjacency, count, count, encoder.width, values_per_row, device)

    @property
    def node_count(self) -> int:
        return self.adjacency.shape[0]

    def get_input_size(self, recipe: LinkRecipe) -> tuple[int, float]:
        """Return the columns and the stored values per row of the encoder's input."""
        if self.column_count:
            return self.column_count, self.values_per_row
        return (self.node_count, 1) if recipe.is_autoencoder else (_DEGREE_COLUMNS, _DEGREE_COLUMNS)


class _StepSize(NamedTuple):
    """The pairs of a step, the nodes that it reads, and the rows and entries of all its layers."""

    pairs: int
    nodes: float
    rows: float
    entries: float


def choose_plan(
    sizes: GraphSizes, options: LinkOptions, forces_batches: bool = False
) -> tuple[LinkPlan, str]:
    """Return the plan and a note that explains it. Raises ``InputError`` if it cannot fit."""
    full_batch = _plan_full_batch(sizes, options)
    mini_batch = _plan_mini_batch(full_batch, sizes, options)
    full_cost, mini_cost = (
        Cost(plan.network_count * estimate_network_cost(plan, sizes), _estimate_memory(plan, sizes))
        for plan in (full_batch, mini_batch)
    )
    reason = planner.get_mini_batch_reason(options, sizes.device, 1, full_cost, mini_cost)
    if forces_batches:
        reason = "since the device ran out of memory"
    plan, cost = (full_batch, full_cost) if reason is None else (mini_batch, mini_cost)
    recipe, mode = plan.recipe, "full-batch" if reason is None else "in mini-batches"
    check_memory(
        cost.memory,
        f"Learning {sizes.link_count:,} links among {sizes.node_count:,} nodes with "
        f"{format_count(sizes.column_count, 'feature')}, {mode} at width {recipe.hidden:,},",
        "Lower `hidden`, give a small `batch_size` above 0, leave columns out with `ignore`, or "
        "keep a part of the graph with `where`.",
    )
    if reason is None:
        return plan, planner.format_full_batch_note(cost.memory)
    size = min(recipe.batch_size or 0, recipe.compute_mask_sizes(sizes.train_count).links_per_epoch)
    note = planner.format_mini_batch_note(format_count(size, "link"), recipe.fanout, reason)
    return plan, note + _format_reductions(full_batch, plan)


def needs_layerwise_inference(plan: LinkPlan, sizes: GraphSizes) -> bool:
    """Return whether to encode layer by layer, which gives the same result in less memory.

    Raises ``InputError`` if even that does not fit.
    """
    check_memory(
        _estimate_scoring_memory(plan._replace(recipe=replace(plan.recipe, batch_size=1)), sizes),
        f"Applying this model to {sizes.node_count:,} nodes and {sizes.link_count:,} links",
        "Fit on this graph, which gives a model that suits the memory, or keep a part of the "
        "graph with `where`.",
    )
    return (
        bool(plan.recipe.batch_size)
        or sizes.node_count > planner.LARGE_NODE_COUNT
        or not planner.fits_in_memory(_estimate_scoring_memory(plan, sizes), sizes.device)
    )


def _plan_full_batch(sizes: GraphSizes, options: LinkOptions) -> LinkPlan:
    recipe, count = AUTO if sizes.column_count else FEATURELESS, _NETWORK_COUNTS[options.effort]
    if options.recipe == PAPER.name:
        recipe, count = PAPER, 1
    if not sizes.column_count or sizes.train_count > _MAX_ENSEMBLE_LINKS:
        count = max(count // 2, 1)
    if options.effort == "quick":
        recipe = replace(recipe, epochs=recipe.epochs // 3)
    if options.patience:
        recipe = replace(recipe, validate_every=1)
    recipe = replace(recipe, **options.get_overrides())
    return LinkPlan(replace(recipe, batch_size=None), count)


def _plan_mini_batch(full_batch: LinkPlan, sizes: GraphSizes, options: LinkOptions) -> LinkPlan:
    """Return the plan for mini-batches, reduced for the graph's size and then for the memory."""
    overrides = options.get_overrides()
    recipe = replace(
        full_batch.recipe,
        batch_size=overrides.get("batch_size") or planner.DEFAULT_BATCH_SIZE,
        fanout=parse_fanout(options.fanout) or _FANOUT,
    )
    if sizes.node_count > planner.LARGE_NODE_COUNT and not recipe.is_autoencoder:
        hidden = overrides.get("hidden", min(recipe.hidden, _LARGE_GRAPH_HIDDEN))
        recipe = replace(recipe, hidden=hidden, sketch_width=_LARGE_GRAPH_SKETCH_WIDTH)
    if sizes.train_count > _MAX_MULTI_MASK_LINKS and not recipe.is_autoencoder:
        recipe = replace(recipe, max_mask_count=1)
    min_layers = overrides.get("layers", max(len(recipe.fanout), 2))
    while recipe.layers > min_layers and _estimate_step(recipe, sizes).nodes > _MAX_FIELD_NODES:
        recipe = replace(recipe, layers=recipe.layers - 1)

    plan = full_batch._replace(recipe=recipe)
    while not planner.fits_in_memory(byte_count := _estimate_memory(plan, sizes), sizes.device):
        limit = (1 - _MIN_SAVING) * byte_count
        reductions = _iterate_reductions(plan, options)
        if not (
            smaller := next((x for x in reductions if _estimate_memory(x, sizes) < limit), None)
        ):
            break
        plan = smaller
    if (recipe := plan.recipe).is_autoencoder:
        return plan
    step_count = recipe.count_steps(recipe.compute_mask_sizes(sizes.train_count).links_per_epoch)
    scaled = planner.scale_schedule_to_batches(recipe, step_count)
    scaled = replace(scaled, weight_decay=recipe.weight_decay)
    return plan._replace(recipe=replace(scaled, **overrides))


def _iterate_reductions(plan: LinkPlan, options: LinkOptions) -> Iterator[LinkPlan]:
    """Yield plans that may need less memory, the least harmful first. Given options are kept."""
    recipe, count = plan
    if (masks := recipe.max_mask_count) > MASK_PART_COUNT:
        for fewer in (masks // 2, masks // 8, MASK_PART_COUNT):
            yield LinkPlan(replace(recipe, max_mask_count=max(fewer, MASK_PART_COUNT)), count)
    if not options.batch_size and recipe.batch_size and recipe.batch_size > _MIN_BATCH_SIZE:
        yield LinkPlan(replace(recipe, batch_size=recipe.batch_size // 2), count)
    if recipe.is_autoencoder:
        return
    if recipe.sketch_width > _MIN_WIDTH:
        yield LinkPlan(replace(recipe, sketch_width=recipe.sketch_width // 2), count)
    yield LinkPlan(recipe, 1)
    yield LinkPlan(replace(recipe, max_mask_count=1), count)
    if not options.hidden and recipe.hidden > _MIN_WIDTH:
        yield LinkPlan(replace(recipe, hidden=recipe.hidden // 2), count)
    yield LinkPlan(replace(recipe, sketch_width=0), count)


def _format_reductions(original: LinkPlan, reduced: LinkPlan) -> str:
    def describe_plan(plan: LinkPlan) -> list[str]:
        recipe, width = plan.recipe, plan.recipe.sketch_width
        sketches = f"sketches of width {width}" if width else "no sketches"
        networks = format_count(plan.network_count, "network")
        return [f"`layers={recipe.layers}`", f"`hidden={recipe.hidden}`", sketches, networks]

    changes = [text for text in describe_plan(reduced) if text not in describe_plan(original)]
    return f" To suit the graph's size it takes {', '.join(changes)}." if changes else ""


def _estimate_step(recipe: LinkRecipe, sizes: GraphSizes) -> _StepSize:
    node_count, entries = sizes.node_count, 2 * sizes.train_count
    link_count = recipe.compute_mask_sizes(sizes.train_count).links_per_epoch
    if not recipe.batch_size:
        pairs = 2 * link_count if recipe.masks_links else entries
        rows = recipe.layers * node_count
        return _StepSize(pairs, node_count, rows, rows + recipe.layers * entries)
    pairs = 2 * min(recipe.batch_size, link_count)
    field = estimate_receptive_field(
        sizes.adjacency, 2 * pairs, recipe.fanouts, max_entries=entries, seeds_are_endpoints=True
    )
    return _StepSize(pairs, field.node_count, *map(sum, zip(*field.blocks, strict=True)))


def estimate_network_cost(plan: LinkPlan, sizes: GraphSizes) -> float:
    """Return the work of one network, with its share of the sketches of all masked graphs."""
    recipe, hidden, model = plan.recipe, plan.recipe.hidden, CostModel.from_device(sizes.device)
    rates, (pairs, nodes, rows, entries) = model.rates, _estimate_step(recipe, sizes)
    columns, values = sizes.get_input_size(recipe)
    step = _CALLS_PER_STEP * rates.call + 2 * model.estimate_spmm_cost(entries, hidden, nodes)
    value_rate = 4 / 3 * rates.dense if values == columns else rates.sparse
    step += 2 * nodes * values * hidden * value_rate
    step += (3 * (nodes + rows + pairs) + 6 * columns) * hidden * rates.item
    if recipe.batch_size:
        step += 5 / 3 * entries * rates.draw + 5 * nodes * values * rates.item
    masks = recipe.compute_mask_sizes(sizes.train_count)
    training = recipe.epochs * recipe.count_steps(masks.links_per_epoch) * step
    if not recipe.sketch_width:
        return training
    # Validation and test need one set of sketches each.
    product_count = (masks.mask_count + 2) * SKETCH_POWERS[-1] / plan.network_count
    entries, width = 2 * sizes.train_count + sizes.node_count, recipe.sketch_width
    return training + product_count * model.estimate_spmm_cost(entries, width, sizes.node_count)


def _estimate_memory(plan: LinkPlan, sizes: GraphSizes) -> float:
    """Return the peak bytes of a fit, including the graph and the evaluation."""
    recipe, hidden = plan.recipe, plan.recipe.hidden
    columns, values = sizes.get_input_size(recipe)
    masks = recipe.compute_mask_sizes(sizes.train_count)
    pairs, nodes, rows, entries = _estimate_step(recipe, sizes)
    total = 4 * (hidden * (3 * nodes + rows + 7 * columns) + 3 * nodes * values)
    total += 20 * entries * bool(recipe.batch_size) + _estimate_scoring_memory(plan, sizes)
    total += recipe.masks_links * masks.mask_count * _estimate_input_memory(recipe, sizes)
    if recipe.is_autoencoder:
        return total + 50 * pairs
    masked_pairs = 2 * masks.mask_count * masks.links_per_mask
    return total + pairs * (24 * hidden + _BYTES_PER_PAIR) + masked_pairs * _BYTES_PER_PAIR / 5


def _estimate_scoring_memory(plan: LinkPlan, sizes: GraphSizes) -> float:
    """Return the bytes of the graph, its features, the sketches, the vectors and the weights."""
    (recipe, count), (columns, values) = plan, sizes.get_input_size(plan.recipe)
    floats = 2 * values * (1 if values == columns else 2) + (count + 2) * recipe.hidden
    floats += (len(SKETCH_POWERS) + 2) * recipe.sketch_width
    total = (_GRAPH_BYTES_PER_NODE + 4 * floats) * sizes.node_count
    total += _GRAPH_BYTES_PER_LINK * sizes.link_count + 4 * count * columns * recipe.hidden
    return total + _estimate_input_memory(recipe, sizes)


def _estimate_input_memory(recipe: LinkRecipe, sizes: GraphSizes) -> float:
    per_link = _INPUT_BYTES_PER_LINK + (0 if recipe.batch_size else _NORMALIZED_BYTES_PER_LINK)
    return per_link * sizes.train_count + _INPUT_BYTES_PER_NODE * sizes.node_count
