"""The commands that train. Each docstring is the command's ``--help``."""

import os
import statistics
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gcnkit
from gcnkit.cli import options
from gcnkit.cli.flags import format_command
from gcnkit.cli.inputs import (
    CollectionInput,
    DocumentInput,
    EmbeddingInput,
    GraphInput,
    LinkInput,
    TaskInput,
)
from gcnkit.cli.process import InterruptedRunError, import_estimators
from gcnkit.cli.summary import print_graph_summary, print_label_metrics, print_link_metrics
from gcnkit.cli.terminal import print_lines, print_table, show_progress_bar
from gcnkit.cli.training_run import TrainingCommand, run_training_command
from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.options.base import TrainingOptions
from gcnkit.options.reading import ReadOptions
from gcnkit.tasks.nodes.options import NodeOptions
lazy from gcnkit.estimators.graphs import create_graph_estimator
lazy from gcnkit.estimators.nodes import create_node_estimator
lazy from gcnkit.graph import GraphData
lazy from gcnkit.report import Report, build_report
lazy from gcnkit.training.evaluation import Evaluation

# Kipf and Welling (2017), table 2: test accuracy in percent, the mean of 100 runs.
_PUBLISHED_ACCURACY = {"cora": 81.5, "citeseer": 70.3, "pubmed": 79.0}


def run_nodes(
    edges: options.Edges,
    /,
    *,
    label: str,
    nodes: options.Nodes = None,
    features: options.Features = None,
    split: options.Split = None,
    no_baselines: options.Switch = False,
    no_report: options.NoReport = False,
    output: options.Run = options.RUN,
    reading: options.Reading = options.READING,
    training: options.NodeTraining = options.NODE_TRAINING,
) -> None:
    """Learn a column of the node table, and predict it for every node.

    Args:
        label: The column to learn, or several 0/1 or numeric columns as a,b,c. Nodes where it is
            empty are the ones to predict.
        no_baselines: Do not score the simple models that show whether the graph helped.
    """
    command_line = format_command("nodes", locals())
    command = TrainingCommand(
        files=GraphInput(source=edges, nodes=nodes, features=features, reading=reading),
        options=training,
        output=output,
        create_estimator=lambda graph: create_node_estimator(graph, label, split, training),
        targets={"label": label, "split": split},
        has_baselines=not no_baselines,
        print_summary=lambda _, metrics: print_label_metrics(metrics, "node"),
        report_command=None if no_report else command_line,
        predict_hint="score new nodes, add them to the files and run",
    )
    run_training_command(command)


def run_links(
    edges: options.Edges,
    /,
    *,
    nodes: options.Nodes = None,
    features: options.Features = None,
    pairs: options.Pairs = None,
    time: str | None = None,
    no_baselines: options.Switch = False,
    no_report: options.NoReport = False,
    output: options.Run = options.RUN,
    reading: options.Reading = options.READING,
    training: options.LinkTraining = options.LINK_TRAINING,
) -> None:
    """Learn which nodes are linked, and recommend new links for every node.

    Args:
        time: A column of the edges with dates or numbers. The latest links are then held out.
        no_baselines: Do not score common neighbors and Adamic-Adar.
    """
    command_line = format_command("links", locals())
    command = TrainingCommand(
        files=LinkInput(
            source=edges, nodes=nodes, features=features, pairs=pairs, time=time, reading=reading
        ),
        options=training,
        output=output,
        create_estimator=lambda _: gcnkit.LinkPredictor(**vars(training)),
        has_baselines=not no_baselines,
        print_summary=lambda _, metrics: print_link_metrics(metrics),
        report_command=None if no_report else command_line,
        predict_hint="recommend links for new nodes, add them to the files and run",
    )
    run_training_command(command)


def run_embed(
    edges: options.Edges,
    /,
    *,
    nodes: options.Nodes = None,
    features: options.Features = None,
    word2vec: options.Word2vec = False,
    no_report: options.NoReport = False,
    output: options.Run = options.RUN,
    reading: options.Reading = options.READING,
    training: options.EmbeddingTraining = options.EMBEDDING_TRAINING,
) -> None:
    """Give every node a vector, without labels."""
    command_line = format_command("embed", locals())
    is_inductive = training.method == "gcn"
    command = TrainingCommand(
        files=EmbeddingInput(
            source=edges, nodes=nodes, features=features, word2vec=word2vec, reading=reading
        ),
        options=training,
        output=output,
        create_estimator=lambda _: gcnkit.NodeEmbedder(**vars(training)),
        report_command=None if no_report else command_line,
        predict_hint="embed new nodes, add them to the files and run" if is_inductive else None,
    )
    run_training_command(command)


def run_graphs(
    source: Path,
    /,
    *,
    label: str = "label",
    smiles: options.Smiles = None,
    nodes: options.Nodes = None,
    graphs: options.Graphs = None,
    graph_id: options.GraphId = None,
    split: str | None = None,
    no_baselines: options.Switch = False,
    no_report: options.NoReport = False,
    output: options.Run = options.RUN,
    reading: options.Reading = options.READING,
    training: options.GraphTraining = options.GRAPH_TRAINING,
) -> None:
    """Learn a label of whole graphs or molecules, and predict it for each.

    Args:
        source: A TUDataset directory or zip archive, an SDF file, a table of SMILES, or a table
            of edges with a graph column.
        label: The column to learn, or several 0/1 or numeric columns as a,b,c. Graphs where it
            is empty are the ones to predict.
        split: A column of train, val and test; or random or scaffold. By default such a column
            if there is one; else molecules are split by scaffold, and other graphs at random.
        no_baselines: Do not score the simple models that show whether the edges helped.
    """
    command_line = format_command("graphs", locals())
    files = CollectionInput(
        source=source, nodes=nodes, graphs=graphs, smiles=smiles, graph_id=graph_id, reading=reading
    )
    command = TrainingCommand(
        files=files,
        options=training,
        output=output,
        create_estimator=lambda data: create_graph_estimator(data, label, split, training),
        targets={"label": label, "split": split},
        has_baselines=not no_baselines,
        print_summary=lambda _, metrics: print_label_metrics(metrics, "graph"),
        report_command=None if no_report else command_line,
        predict_hint="score new graphs, give their files in place of these",
    )
    run_training_command(command)


def run_text(
    documents: Path,
    /,
    *,
    text: str = "text",
    label: str = "label",
    split: options.Split = None,
    no_baselines: options.Switch = False,
    no_report: options.NoReport = False,
    output: options.Run = options.RUN,
    table: options.TableReading = options.TABLE_READING,
    training: options.TextTraining = options.TEXT_TRAINING,
) -> None:
    """Learn the labels of some documents, and predict them for every document.

    Args:
        documents: A table with a row for each document.
        text: The column that holds the texts.
        label: The column to learn, or several 0/1 columns as a,b,c. Documents where it is empty
            are the ones to predict.
        no_baselines: Do not score TF-IDF with a linear model beside the model.
    """
    command_line = format_command("text", locals())
    command = TrainingCommand(
        files=DocumentInput(source=documents, text=text, reading=ReadOptions(**asdict(table))),
        options=training,
        output=output,
        create_estimator=lambda _: gcnkit.TextClassifier(**vars(training)),
        targets={"text": text, "label": label, "split": split},
        has_baselines=not no_baselines,
        print_summary=lambda _, metrics: print_label_metrics(metrics, "document"),
        report_command=None if no_report else command_line,
        predict_hint=f"classify a table of new documents with a column {text!r}",
        predict_source=Path("NEW.csv"),
    )
    run_training_command(command)


def run_demo(
    *,
    seed: int = TrainingOptions.seed,
    out: Path | None = None,
    overwrite: options.Switch = False,
    no_report: options.Switch = False,
) -> None:
    """Find the four communities of Zachary's karate club from one member of each. Offline.

    Args:
        seed: The seed of the initial weights and the dropout.
        out: The directory for the report and the other results. By default a new gcnkit-run-N.
        overwrite: Replace the earlier results in that directory.
        no_report: Do not write report.html. Without --out, nothing is written then.
    """
    training = NodeOptions(recipe="paper", seed=seed)
    command_line = f"gcnkit demo --seed {seed}"
    writes_results = out is not None or (not no_report and os.access(".", os.W_OK))
    command = TrainingCommand(
        files=_KarateInput(source=Path(), reading=options.READING),
        options=training,
        output=options.RunOptions(out=out, overwrite=overwrite) if writes_results else None,
        create_estimator=lambda _: gcnkit.NodeClassifier(**vars(training)),
        targets={"label": "label", "split": "split"},
        has_baselines=True,
        print_summary=_print_demo_summary,
        report_command=None if no_report else command_line,
        build_report=partial(_build_demo_report, command_line=command_line),
    )
    run_training_command(command)
    example = "gcnkit nodes edges.csv --nodes nodes.csv --label COLUMN"
    print_lines("", "On your own files:", f"  {example}")


def run_reproduce(name: str, /, *, runs: int = 100, data: Path | None = None) -> None:
    """Repeat the experiment of Kipf and Welling (2017), and compare with their accuracy.

    Args:
        name: The citation graph: cora, citeseer or pubmed.
        runs: How many networks to train, with the seeds 0, 1, 2 and so on.
        data: A directory with the Planetoid files. By default they are downloaded once.
    """
    if runs < 1:
        raise InputError(f"--runs must be a positive integer, got {runs}.")
    graph = gcnkit.datasets.planetoid(name, data)
    print_graph_summary(graph)
    import_estimators()
    scores: list[float] = []
    try:
        with show_progress_bar() as update_progress:
            for seed in range(runs):
                update_progress(seed / runs, f"run {seed + 1} of {runs}")
                model = gcnkit.NodeClassifier(recipe="paper", seed=seed)
                scores.append(100 * model.fit(graph, "label", "split").metrics_["test"]["accuracy"])
    except KeyboardInterrupt:
        if not scores:
            raise

    deviation = f", standard deviation {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    result = (
        f"{statistics.mean(scores):.2f}% (mean of {format_count(len(scores), 'run')}{deviation})"
    )
    print_lines("", f"Test accuracy on {name.lower()}:")
    print_table([("gcnkit", result), ("paper", f"{_PUBLISHED_ACCURACY[name.lower()]:.1f}%")])
    if len(scores) < runs:
        raise InterruptedRunError(f"Interrupted after {len(scores):,} of {runs:,} runs.")


@dataclass(frozen=True, kw_only=True)
class _KarateInput(TaskInput):
    def read_data(self) -> GraphData:
        print_lines("Zachary's karate club: who is friends with whom, and nothing else.")
        graph = gcnkit.datasets.karate()
        print_graph_summary(graph)
        return graph


def _print_demo_summary(estimator: Any, metrics: dict[str, Any]) -> None:
    train_ids = estimator.data_.ids.gather(estimator.evaluation_.label_set.train)
    test_count = metrics["labelled"]["test"]
    print_lines(
        f"A two-layer GCN was told the community of {len(train_ids)} members "
        f"({', '.join(train_ids)}) and predicted the others.",
        "",
        f"It got {round(metrics['test']['accuracy'] * test_count)} of {test_count} right.",
    )


def _build_demo_report(estimator: Any, evaluation: Evaluation, command_line: str) -> Report:
    assert evaluation.report_data is not None
    data = replace(evaluation.report_data, epoch_embeddings=estimator.trace_hidden_layers())
    report = build_report(replace(evaluation, report_data=data), command_line)
    return replace(report, title="Finding the four communities of Zachary's karate club")
