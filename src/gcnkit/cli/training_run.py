"""The steps that every training command runs: read, fit, compare, write and report."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gcnkit.cli.flags import iterate_flag_words, replace_keywords_with_flags
from gcnkit.cli.inputs import TaskInput
from gcnkit.cli.options import RunOptions
from gcnkit.cli.output_directory import CHECKPOINT_DIRECTORY, OutputDirectory, claim_run_directory
from gcnkit.cli.process import (
    InterruptedRunError,
    get_rank_count,
    ignore_first_interrupt,
    import_estimators,
    is_first_rank,
    join_ranks,
)
from gcnkit.cli.terminal import print_lines, print_notes, show_progress_bar
from gcnkit.errors import GcnkitError
from gcnkit.options.base import TrainingOptions
from gcnkit.storage.limits import limit_memory
lazy from gcnkit.graph import GraphData
lazy from gcnkit.report import Report, build_report
lazy from gcnkit.training.evaluation import Evaluation

METRICS_FILE, MODEL_FILE, REPORT_FILE = "metrics.json", "model.safetensors", "report.html"
# A dataclass evaluates its annotations, which would trigger the lazy imports. An alias defers that.
type EstimatorFactory = Callable[[GraphData], Any]
type ReportFactory = Callable[[Any, Evaluation], Report]


@dataclass(frozen=True, kw_only=True)
class TrainingCommand:
    """What differs between the training commands.

    Attributes:
        output: None writes nothing.
        create_estimator: Returns the unfitted estimator for the data that was read.
        targets: The keywords of its ``fit``, such as ``label`` and ``split``.
        has_baselines: Whether to score the baselines.
        print_summary: Prints the result, given the fitted estimator and the metrics.
        report_command: The shell command that repeats the run. None writes no report.
        build_report: Builds the report from the estimator and its evaluation, in place of
            ``gcnkit.report.build_report``.
        predict_hint: Completes "To ...:" above a ``gcnkit predict`` command. None prints none.
        predict_source: The positional argument of that command, if not the fit's.
    """

    files: TaskInput
    options: TrainingOptions
    output: RunOptions | None
    create_estimator: EstimatorFactory
    targets: Mapping[str, Any] = field(default_factory=dict)
    has_baselines: bool = False
    print_summary: Callable[[Any, dict[str, Any]], None] | None = None
    report_command: str | None = None
    build_report: ReportFactory | None = None
    predict_hint: str | None = None
    predict_source: Path | None = None


def run_training_command(command: TrainingCommand) -> None:
    """Train a model, and write its tables, metrics, model file and report.

    The other results are on disk before the report is built. If training is interrupted, or the
    baselines or the report fail, what exists is written and the error is raised afterwards.
    """
    files, options = command.files, command.options
    options.validate_options()
    with ExitStack() as stack:
        stack.enter_context(join_ranks(options.device))
        stack.enter_context(limit_memory(options.memory))
        directory = None
        if command.output is not None and is_first_rank():
            names = (*files.output_names, METRICS_FILE, MODEL_FILE, REPORT_FILE)
            claim = claim_run_directory(command.output, names, files.list_paths())
            directory = stack.enter_context(claim)
        data = files.read_data()
        arguments = files.read_table_arguments(data)
        import_estimators()
        estimator = command.create_estimator(data)
        error = _fit_estimator(estimator, data, command.targets, directory)
        tables = None
        if get_rank_count() > 1:  # The other ranks share this work, and can then exit.
            tables = estimator.predict_fit_tables(together=True, **arguments)
        comparison: dict[str, Any] = {}
        if error is None and command.has_baselines and directory is not None:
            comparison, error = _compare_baselines(estimator)
        with ignore_first_interrupt():
            metrics = estimator.metrics_ | comparison
            if command.print_summary is not None:
                command.print_summary(estimator, metrics)
            if directory is None:
                return
            tables = tables or estimator.predict_fit_tables(**arguments)
            outputs = files.list_outputs(tables) | {METRICS_FILE: metrics, MODEL_FILE: estimator}
            directory.write_results(outputs)
        try:
            if command.report_command is not None:
                evaluation = estimator.build_evaluation(comparison, tables)
                _write_report(command, estimator, evaluation, directory)
        except (Exception, KeyboardInterrupt) as report_error:
            cause = _describe_error(report_error)
            message = f"There is no report, but the other results were written. {cause}"
            raise GcnkitError(message if error is None else f"{error}\n{message}") from report_error
        if error is not None:
            raise error
    if command.predict_hint is not None:
        line = _format_model_command("predict", command, directory)
        print_lines("", f"To {command.predict_hint}:", f"  {line}")


def _fit_estimator(
    estimator: Any, data: GraphData, targets: Mapping[str, Any], directory: OutputDirectory | None
) -> GcnkitError | None:
    """Fit ``estimator``. After Ctrl-C, return the error to raise once the results are written."""
    estimator.checkpoints = directory and directory.path / CHECKPOINT_DIRECTORY
    try:
        with show_progress_bar() as update:
            estimator.fit(
                data,
                **targets,
                announce=print_notes,
                progress=lambda state: update(state.done, f"{state.recipe}, epoch {state.epoch}"),
            )
    except KeyboardInterrupt:
        if directory is None or not estimator.is_fitted:
            raise
        return InterruptedRunError(
            "Interrupted. The results are those of the best model so far. To finish the run, "
            f"repeat it with --resume --out {shlex.quote(str(directory.path))}."
        )
    finally:
        estimator.checkpoints = None
    return None


def _compare_baselines(estimator: Any) -> tuple[dict[str, Any], GcnkitError | None]:
    """Return the comparison, or else the error to raise once the model is saved."""
    if estimator.metrics_["test"]:
        print_lines("Scoring the baselines...")
    outcome = "The results are complete but for the baselines."
    try:
        return estimator.compare_baselines(), None
    except KeyboardInterrupt:
        return {}, InterruptedRunError(f"Interrupted. {outcome}")
    except (GcnkitError, MemoryError) as error:
        return {}, GcnkitError(f"The baselines failed: {_describe_error(error)} {outcome}")


def _write_report(
    command: TrainingCommand, estimator: Any, evaluation: Evaluation, directory: OutputDirectory
) -> None:
    notes = tuple(map(replace_keywords_with_flags, evaluation.notes))
    evaluation = replace(evaluation, notes=notes)
    if command.build_report is None:
        explain_command = _format_model_command("explain", command, directory)
        report = build_report(evaluation, command.report_command, explain_command)
    else:
        report = command.build_report(estimator, evaluation)
    path = directory.add_file(REPORT_FILE, report)
    print_lines("", "The report, to open in a browser:", f"  {path}")


def _format_model_command(name: str, command: TrainingCommand, directory: OutputDirectory) -> str:
    """Return the shell command ``name`` for the saved model and the files of the fit."""
    files = command.files
    source = command.predict_source or files.source
    paths = (directory.path / MODEL_FILE, source)
    words = ["gcnkit", name, *(f"./{p}" if str(p).startswith("-") else str(p) for p in paths)]
    flags: dict[str, Any] = {k: v for k, v in files.get_flag_paths().items() if k != "pairs"}
    if command.predict_source is None:  # The encoding is the one reading option that is not saved.
        flags["encoding"] = files.reading.encoding
    for keyword, value in flags.items():
        words += iterate_flag_words(keyword, value)
    return shlex.join(words)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted."
    if isinstance(error, MemoryError):
        return "Out of memory."
    return str(error) if isinstance(error, GcnkitError) else repr(error)
