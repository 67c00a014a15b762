"""The commands that apply a saved model. Each docstring is the command's ``--help``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import gcnkit
from gcnkit.cli import options
from gcnkit.cli.inputs import build_model_input
from gcnkit.cli.output_directory import claim_output_directory
from gcnkit.cli.process import (
    get_rank_count,
    ignore_first_interrupt,
    import_estimators,
    is_first_rank,
    join_ranks,
    require_single_rank,
)
from gcnkit.cli.terminal import print_lines, print_table
from gcnkit.errors import InputError
from gcnkit.options.base import TrainingOptions
from gcnkit.storage.limits import limit_memory
lazy from gcnkit.explain.explanation import Explanation


def run_predict(
    model: Path,
    source: Path,
    /,
    *,
    nodes: options.Nodes = None,
    features: options.Features = None,
    graphs: options.Graphs = None,
    graph_id: options.GraphId = None,
    smiles: options.Smiles = None,
    top_k: options.TopK = None,
    pairs: options.Pairs = None,
    word2vec: options.Word2vec = False,
    device: options.Device = TrainingOptions.device,
    memory: options.Memory = None,
    output: options.Output = options.OUTPUT,
    reading: options.Reading = options.READING,
) -> None:
    """Give a saved model's predictions, links or embeddings, without training.

    A graph may have new nodes, or be another graph with the same columns.
    The reading options of the fit are used where they still apply.

    Args:
        model: The model.safetensors that a run wrote.
        source: The edges, graphs, molecules or documents, in any form that the fit would take.
    """
    import_estimators()
    estimator = gcnkit.load(model, device, memory)
    files = build_model_input(
        estimator,
        model,
        source=source,
        reading=reading,
        nodes=nodes,
        features=features,
        graphs=graphs,
        graph_id=graph_id,
        smiles=smiles,
        top_k=top_k,
        pairs=pairs,
        word2vec=word2vec,
    )
    if not estimator.task_class.supports_ranks:
        require_single_rank(f"Predicting with a {type(estimator).__name__}")
    with join_ranks(device), limit_memory(memory), ExitStack() as stack:
        directory = None
        if is_first_rank():
            claim = claim_output_directory(output, files.output_names, [model, *files.list_paths()])
            directory = stack.enter_context(claim)
        data = files.read_data()
        arguments = files.read_table_arguments(data)
        tables = estimator.predict_tables(data, together=get_rank_count() > 1, **arguments)
        if directory is not None:
            with ignore_first_interrupt():
                directory.write_results(files.list_outputs(tables))


def run_explain(
    model: Path,
    edges: options.Edges,
    /,
    *,
    node: Annotated[str, Parameter(allow_leading_hyphen=True)],
    nodes: options.Nodes = None,
    features: options.Features = None,
    top: Annotated[int, Parameter(converter=options.parse_integer)] = 10,
    device: options.Device = TrainingOptions.device,
    output: options.Output = options.OUTPUT,
    reading: options.Reading = options.READING,
) -> None:
    """Show the neighbors, known labels, columns and words that moved one node's prediction most.

    The reading options of the fit are used where they still apply.

    Args:
        model: The model.safetensors that gcnkit nodes wrote.
        node: The id of the node to explain.
        top: How many causes of each kind to list.
    """
    import_estimators()
    estimator = gcnkit.load(model, device)
    if not hasattr(estimator, "explain"):
        raise InputError(
            f"{model} holds a {type(estimator).__name__}. Give a model from gcnkit nodes."
        )
    files = build_model_input(
        estimator, model, source=edges, reading=reading, nodes=nodes, features=features
    )
    table_name, image_name = "explanation", "explanation.svg"
    inputs = [model, *files.list_paths()]
    with claim_output_directory(output, (table_name, image_name), inputs) as directory:
        explanation = estimator.explain(files.read_data(), node, top)
        _print_explanation(explanation)
        with ignore_first_interrupt():
            directory.write_results({table_name: explanation, image_name: explanation.picture})


def _print_explanation(explanation: Explanation) -> None:
    print_lines("", explanation.headline, explanation.legend, "")
    rows = [("kind", "effect", "own", "distance", "name", "detail")]
    for kind, effect, own, distance, name, detail in explanation.select(rows[0]).iter_rows():
        own_text = "" if own is None else f"{own:+.3g}"
        distance_text = "" if distance is None else str(distance)
        rows.append((kind, f"{effect:+.3g}", own_text, distance_text, name, detail or ""))
    print_table(rows)
