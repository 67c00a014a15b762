"""Encoding a graph's node table, and checking that the graph suits a fitted model."""

from gcnkit.errors import InputError
from gcnkit.graph import GraphData, Matrix
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.storage import chunking
from gcnkit.transforms.input_state import InputState


def encode_features(encoder: FeatureEncoder, graph: GraphData) -> Matrix | None:
    """Return the encoded node table, in a temporary file if it is too large for memory."""
    table, byte_count = graph.node_table, 4 * graph.num_nodes * encoder.width
    if (given := graph.features) is not None:  # Wide sparse features stay sparse.
        other_width = max(encoder.width - given.shape[1], 0)
        byte_count = chunking.count_bytes(given) + 4 * graph.num_nodes * other_width
    if not chunking.exceeds_memory_share(byte_count):
        return encoder.transform(table)
    return chunking.stack_chunks(graph.num_nodes, lambda rows: encoder.transform(table, rows))


def check_edges(state: InputState, graph: GraphData) -> None:
    """Raise ``InputError`` if ``graph`` lacks the directions or weights of the training graph."""
    if state.directed and not graph.directed:
        raise InputError(
            "The model was fitted on a directed graph. Read this one with `directed=True`."
        )
    has_weight_column = graph.read_record is not None and graph.read_record.used.get("weight")
    if state.weighted and graph.adjacency.nnz and not (graph.is_weighted or has_weight_column):
        raise InputError(
            "The model was fitted with edge weights, and this graph has none. Name its column of "
            "weights with `weight=COLUMN`; if all weights are 1, add such a column."
        )
