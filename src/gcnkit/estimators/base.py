"""What all estimators share: parameters, the fit, prediction contexts, the report and saving."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from gcnkit.backends import get_backend, is_out_of_memory, select_device
from gcnkit.errors import GcnkitError, InputError
from gcnkit.graph import GraphData, Table
from gcnkit.io.reading.saved_options import check_saved_options, get_saved_options
from gcnkit.modelfile.codec import encode_value, stored_as
from gcnkit.modelfile.container import write_state
from gcnkit.options.base import TrainingOptions
from gcnkit.preprocessing.columns import apply_column_options
from gcnkit.storage.fork_safety import check_fork_safety
from gcnkit.storage.limits import get_memory_limit, limit_memory, parse_memory
from gcnkit.tasks.base import NotesCallback, Tables, Task, TaskFit, TaskModel, fit_task
from gcnkit.training.checkpoints import compute_checksum, open_checkpoints
from gcnkit.training.context import ProgressCallback, RunContext
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup
from gcnkit.training.evaluation import Evaluation
lazy from gcnkit.report import Report, build_report

# How ``Table.locate`` names a row in a note. A model file holds no id in clear.
_ROW_ID = re.compile(r"""\b(node|graph|molecule|document) ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class NotFittedError(GcnkitError, ValueError, AttributeError):
    """Has the same base classes as scikit-learn's error of this name."""


@stored_as("saved_estimator")
@dataclass(frozen=True)
class SavedEstimator:
    """The content of a model file. ``estimator`` is the name of the estimator's class."""

    estimator: str
    params: dict[str, Any]
    metrics: dict[str, Any]
    notes: tuple[str, ...]
    reading: dict[str, Any]
    model: Any


@dataclass(kw_only=True, eq=False, repr=False)
class BaseEstimator(TrainingOptions):
    """Follows scikit-learn's conventions without importing it, and delegates to ``task_class``.

    Attributes:
        checkpoints: A directory in which ``fit`` saves its state. The same fit resumes from it.
        metrics_: The content of ``metrics.json``, without the baselines.
        notes_: What was inferred about the data, a sentence each.
        model_: The fitted transforms and ensembles.
        reading_: The reading options that apply to new data.
    """

    checkpoints: str | os.PathLike[str] | None = None

    task_class: ClassVar[type[Task[Any, Any]]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's keywords. ``deep`` is accepted for scikit-learn."""
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self.get_params().keys():
            raise InputError(
                f"{type(self).__name__} has no parameter {name!r}. "
                f"It has {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self

    @property
    def is_fitted(self) -> bool:
        return hasattr(self, "metrics_")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to predict to one file, which ``gcnkit.load`` reads."""
        self._check_fitted()
        saved = SavedEstimator(
            type(self).__name__,
            self._get_stored_params(),
            self.metrics_,
            tuple(_ROW_ID.sub(r"a \1", note) for note in self.notes_),
            self.reading_,
            self.model_,
        )
        write_state(path, encode_value(saved))

    @classmethod
    def restore_estimator(cls, saved: SavedEstimator, **runtime_params: Any) -> Self:
        """Return the fitted estimator for a model file's content, for ``gcnkit.load``."""
        params: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.params.items()
        }
        estimator = cls(**params, **runtime_params)
        estimator.metrics_, estimator.notes_ = saved.metrics, saved.notes
        estimator.model_, estimator.reading_ = saved.model, saved.reading
        return estimator

    @property
    def task_name(self) -> str:
        return self.task_class.name

    @property
    def evaluation_(self) -> Evaluation:
        """The held-out results of the last ``fit``. A loaded model has none."""
        return self.fit_.evaluation

    def _run_fit(
        self,
        data: Any,
        progress: ProgressCallback | None,
        announce: NotesCallback | None,
        **targets: Any,
    ) -> Self:
        """Fit on ``data``, which is already read. ``targets`` go to ``Task.plan_fit``."""
        check_fork_safety()
        self.validate_options()
        self._check_data(data)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if isinstance(data, GraphData):
            data = apply_column_options(data, self)
        group = ProcessGroup.get_default() if self.task_class.supports_ranks else SINGLE_PROCESS
        limits = group.all_gather_objects(self._get_memory_limit())
        memory = None if None in limits else min(filter(None, limits))
        inputs = {f"`{name}`": value for name, value in self._get_stored_params().items()}
        inputs |= {"its data": (data, *targets.values()), "`memory`": memory}
        inputs["the number of ranks"] = group.size
        if group.size > 1:
            _check_ranks_agree(group, inputs)
        context = RunContext(
            get_backend(select_device(self.device, self._count_elements(data))),
            int(self.seed),
            group,
            progress=progress,
            checkpoints=open_checkpoints(self.checkpoints, inputs, group),
        )
        with limit_memory(memory if group.size > 1 else self.memory):
            self.fit_: TaskFit = self._fit_within_memory(data, targets, announce, context)
        self.model_: TaskModel = self.fit_.model
        self.notes_: tuple[str, ...] = self.fit_.plan.notes
        self.data_, self.targets_ = data, targets
        self.reading_: dict[str, Any] = self._get_reading_options(data)
        self.metrics_: dict[str, Any] = self.fit_.evaluation.metrics
        if self.metrics_.get("interrupted"):
            raise KeyboardInterrupt
        return self

    def _fit_within_memory(
        self,
        data: Any,
        targets: dict[str, Any],
        announce: NotesCallback | None,
        context: RunContext,
    ) -> TaskFit:
        """Run `fit_task`, and again in mini-batches if the device runs out of memory."""
        can_batch = self.task_class.supports_batches and self.batch_size != 0
        try:
            return fit_task(self.task_class(self, context), data, targets, announce)
        except RuntimeError as error:
            if not (can_batch and is_out_of_memory(error)) or context.process_group.size > 1:
                raise
        # Outside the handler, the traceback no longer keeps the first attempt's tensors alive.
        context.backend.release_memory()
        context = replace(context, is_batched=True, member_id="batched")
        return fit_task(self.task_class(self, context), data, targets, announce)

    def _check_data(self, data: Any) -> None:
        if self.task_class.data_name == "graph" and not isinstance(data, GraphData):
            raise InputError(
                f"Expected a gcnkit.Graph, but got {type(data).__name__}. gcnkit.read_graph makes "
                "one from files, data frames and other libraries' graphs."
            )

    def _count_elements(self, data: Any) -> int | None:
        """Return the size of ``data`` from which ``device="auto"`` chooses."""
        return data.num_nodes + data.adjacency.nnz if isinstance(data, GraphData) else None

    def _get_reading_options(self, data: Any) -> dict[str, Any]:
        directed = isinstance(data, GraphData) and data.directed
        return get_saved_options(getattr(data, "read_record", None), directed=directed)

    def _get_memory_limit(self) -> int | None:
        return get_memory_limit() if self.memory is None else parse_memory(self.memory)

    def _get_stored_params(self) -> dict[str, Any]:
        """Return the keywords that do not depend on the machine, as JSON values."""
        return {
            name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            for name, value in self.get_params().items()
            if name not in ("device", "memory", "checkpoints")
        }

    @contextmanager
    def _open_task(
        self, data: Any = None, *, together: bool = False, is_training: bool = False
    ) -> Iterator[Any]:
        """Yield the task for a call on a fitted estimator, within the memory limit.

        Args:
            data: The new data that the call predicts on. By default that of the fit.
            together: Share the work among the ranks of the current process group.
        """
        self._check_fitted()
        check_fork_safety()
        self.validate_options()
        if data is None and hasattr(self, "fit_"):
            device, is_batched = self.fit_.device, self.fit_.plan.is_batched
        else:
            if data is not None:
                self._check_data(data)
            if isinstance(data, GraphData | Table):
                check_saved_options(getattr(data, "read_record", None), self.reading_)
            device = select_device(self.device, self._count_elements(data), is_training)
            is_batched = False
        group = ProcessGroup.get_default() if together else SINGLE_PROCESS
        context = RunContext(get_backend(device), int(self.seed), group, is_batched)
        with limit_memory(self.memory):
            yield self.task_class(self, context)

    def predict_tables(self, data: Any, *, together: bool = False, **arguments: Any) -> Tables:
        """Return the tables that ``gcnkit predict`` writes for ``data``, by file stem."""
        with self._open_task(data, together=together) as task:
            return task.predict_tables(self.model_, data, **arguments)

    def predict_fit_tables(self, *, together: bool = False, **arguments: Any) -> Tables:
        """Return the tables that the command writes after the last ``fit``, by file stem.

        A ``val`` or ``test`` row holds the prediction of the model that did not train on it.
        """
        with self._open_task(together=together) as task:
            return task.predict_fit_tables(self._get_fit(), **arguments)

    def compare_baselines(self) -> dict[str, Any]:
        """Return ``baselines`` and ``verdict``, as in ``metrics.json``, for the last ``fit``."""
        with self._open_task() as task:
            return task.compare_baselines(self._get_fit())

    def build_evaluation(
        self, comparison: dict[str, Any] | None = None, tables: Tables | None = None
    ) -> Evaluation:
        """Return all that the report shows. For a loaded model, that is its metrics and options.

        Args:
            comparison: The result of `compare_baselines`.
            tables: The result of `predict_fit_tables`, if it is at hand.
        """
        self._check_fitted()
        notes, arguments = self.notes_, ""
        if hasattr(self, "fit_"):
            with self._open_task() as task:
                evaluation = task.add_report_data(self.fit_, tables or {})
            notes = (*getattr(self.data_, "notes", ()), *notes)
            targets = {name: value for name, value in self.targets_.items() if value is not None}
            arguments = "".join(f", {name}={value!r}" for name, value in targets.items())
        else:
            evaluation = self.task_class.describe_model(self.model_)
        return replace(
            evaluation,
            metrics=self.metrics_ | (comparison or {}),
            params=self.get_params(),
            notes=notes,
            fit_call=f"model = gcnkit.{self!r}.fit({self.task_class.data_name}{arguments})",
        )

    def report(
        self, path: str | os.PathLike[str] | None = None, *, baselines: bool = True
    ) -> Report:
        """Return the page about the last ``fit``, and write it to ``path`` if given.

        Args:
            baselines: Also score the simple models that show whether the graph helped.
        """
        comparison = self.compare_baselines() if baselines and hasattr(self, "fit_") else {}
        report = build_report(self.build_evaluation(comparison))
        if path is not None:
            report.save(path)
        return report

    def _get_fit(self) -> TaskFit:
        if not hasattr(self, "fit_"):
            raise InputError("A loaded model does not hold the data of its fit. Call `fit` first.")
        return self.fit_

    def _check_fitted(self) -> None:
        if not self.is_fitted:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __repr__(self) -> str:
        changed = [
            f"{option.name}={getattr(self, option.name)!r}"
            for option in fields(self)
            if getattr(self, option.name) != option.default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


class ClassifierMixin:
    """For an estimator with ``LabelOptions`` whose model's state has a ``codec``."""

    @property
    def classes_(self: Any) -> tuple[str, ...]:
        self._check_fitted()
        return self.model_.state.codec.classes

    def get_label_task(self: Any) -> str:
        """Return the ``task`` argument of ``read_label_set``."""
        if self.task == "number":
            name = type(self).__name__
            raise InputError(f'{name} predicts classes. For `task="number"`, use a regressor.')
        return "categorical" if self.task == "auto" else self.task

    def _select_probabilities(self, predictions: pl.DataFrame) -> pl.DataFrame:
        return predictions.drop("prediction", "confidence", strict=False)


class RegressorMixin:
    """For an estimator with ``LabelOptions``."""

    def get_label_task(self: Any) -> str:
        """Return the ``task`` argument of ``read_label_set``."""
        if self.task not in ("auto", "number"):
            name = type(self).__name__
            raise InputError(
                f'{name} predicts numbers. For `task="{self.task}"`, use a classifier.'
            )
        return "number"


def _check_ranks_agree(group: ProcessGroup, inputs: dict[str, Any]) -> None:
    checksums = {name: compute_checksum(value) for name, value in inputs.items()}
    by_rank = group.all_gather_objects(checksums)
    for rank, rank_checksums in enumerate(by_rank):
        for name, checksum in by_rank[0].items():
            if rank_checksums.get(name) != checksum:
                raise InputError(
                    f"Rank {rank} differs from rank 0 in {name}. Give every rank the same whole "
                    "graph and the same options."
                )
