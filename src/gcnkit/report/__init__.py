"""Render an ``Evaluation`` as one self-contained HTML page. No model is called here."""

from dataclasses import replace

lazy from gcnkit.report import embeddings, labelled, links
lazy from gcnkit.report.graph_figures import plot_graph
lazy from gcnkit.report.page import Report
lazy from gcnkit.report.summary import build_run_components
lazy from gcnkit.training.evaluation import Evaluation

__all__ = ["Report", "build_report", "plot_graph"]


def build_report(
    evaluation: Evaluation, command: str | None = None, explain_command: str | None = None
) -> Report:
    """Build the report on a fit. Without ``report_data`` it has only metrics and settings.

    Args:
        command: The shell command that repeats the run. By default ``evaluation.fit_call``.
        explain_command: For ``nodes``, the shell command that explains a node, without ``--node``.
    """
    build_page = {
        "nodes": labelled.build_node_page,
        "links": links.build_link_page,
        "embeddings": embeddings.build_embedding_page,
        "graphs": labelled.build_graph_page,
        "text": labelled.build_text_page,
    }[evaluation.task]
    report = build_page(evaluation)
    components = [*report.components, *build_run_components(evaluation, command)]
    return replace(report, components=components, explain_command=explain_command)
