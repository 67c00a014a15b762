"""The whole-graph task: a label for each graph or molecule of a collection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.learners.constant import ConstantLearner, get_constant_name
from gcnkit.modelfile import stored_as
from gcnkit.parsing.cells import cast_to_text
from gcnkit.parsing.names import match_columns
from gcnkit.preprocessing.collection_encoder import CollectionEncoder, get_collection_parts
from gcnkit.preprocessing.duplicates import group_duplicate_graphs
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.preprocessing.labels import LabelSet, read_label_set
from gcnkit.preprocessing.splits import Split
from gcnkit.sampling.report_rows import select_report_rows
from gcnkit.tasks.base import Baseline, FitPlan, Tables, TaskFit, TaskModel
from gcnkit.tasks.graphs.inputs import CollectionInputs, CollectionScales, Standardizer
from gcnkit.tasks.graphs.network import GraphNetworkLearner, plan_recipes
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.tasks.inductive import Holdout, InductiveTask, compute_test_margin
from gcnkit.training.calibration import fit_ensemble_weights
from gcnkit.training.ensemble_fitting import (
    EnsembleFit,
    EnsemblePolicy,
    Trial,
    TrialState,
    fit_ensemble,
)
from gcnkit.training.evaluation import (
    Evaluation,
    FoldEstimates,
    ReportData,
    compute_split_metrics,
    insert_held_out_predictions,
)
from gcnkit.training.learner import Learner, TrainingSplit
from gcnkit.training.metric_formatting import format_verdict
from gcnkit.training.objectives import Objective, build_objective


@stored_as("graph_state")
@dataclass(frozen=True, eq=False)
class GraphState:
    """The fitted transforms. `columns` holds the ``smiles`` or ``graph_id`` column of the fit."""

    codec: LabelCodec
    encoder: CollectionEncoder
    scales: CollectionScales
    standardizers: dict[str, Standardizer]
    columns: dict[str, str]

    @property
    def noun(self) -> str:
        return "molecule" if "smiles" in self.columns else "graph"


@dataclass(frozen=True, eq=False, kw_only=True)
class _GraphPlan(FitPlan[CollectionInputs]):
    encoder: CollectionEncoder


@dataclass(frozen=True, kw_only=True)
class GraphPolicy(EnsemblePolicy):
    """Networks of one recipe have equal weights, and validation weights the recipes."""

    fold_index: int = 0
    calibrates_members: bool = False

    def derive_seed(self, seed: int, trial_index: int) -> int:
        return int(
            np.random.SeedSequence([seed, self.fold_index, trial_index]).generate_state(1)[0]
        )

    def compute_weights(self, trials: Sequence[Trial], split: TrainingSplit) -> np.ndarray:
        names = np.array([trial.learner.name for trial in trials])
        averaging = np.array([names == name for name in dict.fromkeys(names)], np.float64)
        averaging /= averaging.sum(axis=1, keepdims=True)
        if split.objective is None or not split.has_validation_labels:
            return averaging[0]
        means = np.tensordot(averaging, [trial.estimates for trial in trials], 1)
        return fit_ensemble_weights(split.objective, list(means), split.validation.y) @ averaging

    def select_members(self, state: TrialState, weights: Sequence[float]) -> list[int]:
        """Keep the first network even with weight 0, because it gives the embeddings."""
        return sorted({0, *super().select_members(state, weights)})


class GraphTask(InductiveTask[CollectionInputs]):
    name = "graphs"
    data_name = "graphs"

    def plan_fit(self, data: GraphData, **targets: Any) -> FitPlan[CollectionInputs]:
        options, molecules = self.options, get_collection_parts(data).metadata.molecules
        arguments = data, targets["label"], targets["split"], options, options.get_label_task()
        label_set = read_graph_labels(*arguments)
        is_raw = options.recipe == "paper"
        encoder, notes = CollectionEncoder.fit(
            data, label_set.reserved_columns, options.keep, is_raw
        )
        features = encoder.transform(data)
        if molecules is not None:
            groups = molecules["structure"].to_numpy()
        else:
            # Duplicates are found on the encoded features, so that ids cannot hide them.
            edges = encoder.encode_incident_edges(data)
            groups = group_duplicate_graphs(data, features.nodes, *edges, features.graphs)
            if (groups != np.arange(len(groups))).any():
                label_set = read_graph_labels(*arguments, groups)
        dataset = CollectionInputs(data, features, CollectionScales.fit(data), is_training=True)
        return _GraphPlan(
            dataset=dataset,
            splits=[self._build_split(dataset, label_set, fold) for fold in label_set.folds],
            holdout=Holdout.from_groups(label_set, groups),
            notes=(*label_set.notes, *notes),
            encoder=encoder,
        )

    def _build_split(
        self, dataset: CollectionInputs, label_set: LabelSet, fold: Split
    ) -> TrainingSplit:
        train, validation = (Examples.from_rows(rows, label_set.y) for rows in fold[:2])

        def estimate_validation(objective: Objective) -> np.ndarray:
            split = TrainingSplit(train, validation, objective)
            learners = self._plan_learners(GraphOptions(recipe="counts"), dataset, split)
            context = replace(self.context, progress=None, checkpoints=None)
            fit = fit_ensemble(learners, dataset, split, GraphPolicy(), context)
            if fit.is_interrupted:
                raise KeyboardInterrupt
            return fit.trials[0].estimates

        objective = build_objective(
            label_set.codec, self.options, train, validation, estimate_validation
        )
        return TrainingSplit(train, validation, objective)

    def list_learners(self, dataset: CollectionInputs, split: TrainingSplit) -> list[Learner[Any]]:
        return self._plan_learners(self.options, dataset, split)

    def _plan_learners(
        self, options: GraphOptions, dataset: CollectionInputs, split: TrainingSplit
    ) -> list[Learner[Any]]:
        assert split.objective is not None
        rates = self.context.backend.get_cost_model()
        node_count = int(dataset.node_counts[split.train.rows].sum())
        recipes = plan_recipes(options, split.objective.kind, len(split.train), node_count, rates)
        return [GraphNetworkLearner(recipe) for recipe in recipes]

    def build_policy(self, plan: FitPlan[CollectionInputs], fold_index: int) -> EnsemblePolicy:
        return GraphPolicy(fold_index=fold_index)

    def export_state(
        self, plan: FitPlan[CollectionInputs], folds: Sequence[EnsembleFit]
    ) -> GraphState:
        assert isinstance(plan, _GraphPlan)
        dataset, codec = plan.dataset, plan.holdout.label_set.codec
        columns = get_collection_parts(dataset.collection).metadata.columns
        return GraphState(codec, plan.encoder, dataset.scales, dict(dataset.standardizers), columns)

    def prepare_dataset(self, state: GraphState, data: GraphData) -> CollectionInputs:
        state.scales.check_edges(data)
        features = state.encoder.transform(data)
        return CollectionInputs(data, features, state.scales, state.standardizers)

    def build_table(self, dataset: CollectionInputs, table: pl.DataFrame) -> pl.DataFrame:
        """Set the results of invalid molecules to null."""
        is_valid = get_collection_parts(dataset.collection).metadata.readable
        if is_valid.all():
            return table
        return table.with_columns(pl.when(pl.Series(is_valid)).then(pl.exclude("id")).name.keep())

    def predict_tables(self, model: TaskModel, data: GraphData, **arguments: Any) -> Tables:
        return self._predict_dataset(model, self.prepare_dataset(model.state, data))

    def predict_fit_tables(self, fit: TaskFit, **arguments: Any) -> Tables:
        tables = self._predict_dataset(fit.model, fit.plan.dataset)
        predictions = insert_held_out_predictions(tables["predictions"], fit.evaluation)
        return tables | {"predictions": predictions}

    def _predict_dataset(self, model: TaskModel, dataset: CollectionInputs) -> Tables:
        predictions = self.predict_labels(model, dataset)
        if (smiles := _get_smiles(dataset.collection)) is not None:
            predictions = predictions.with_columns(smiles=smiles)
        return {
            "predictions": predictions,
            "embeddings": self.build_embedding_table(model, dataset),
        }

    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        collection, tables = fit.plan.dataset.collection, tables or self.predict_fit_tables(fit)
        graph_table, graph_index, metadata = get_collection_parts(collection)
        smiles = _get_smiles(collection)
        report_data = ReportData(
            ids=graph_table.ids,
            rows=select_report_rows(len(graph_table), is_valid=metadata.readable),
            embeddings=tables["embeddings"].drop("id"),
            predictions=tables["predictions"],
            graph=collection,
            graph_index=graph_index,
            is_valid=metadata.readable,
            texts=None if smiles is None else cast_to_text(smiles),
        )
        return replace(fit.evaluation, report_data=report_data)

    def list_baselines(self, fit: TaskFit, fold: EnsembleFit) -> Mapping[str, Baseline]:
        """``features_only`` sees each graph's size and node features, and no edge."""
        assert fold.split.objective is not None
        options = GraphOptions(effort=self.options.effort, recipe="features")
        learners = self._plan_learners(options, fit.plan.dataset, fold.split)
        fold_index = next(index for index, other in enumerate(fit.folds) if other is fold)
        return {
            get_constant_name(fold.split.objective): Baseline([ConstantLearner()]),
            "features_only": Baseline(learners, GraphPolicy(fold_index=fold_index)),
        }

    def format_verdict(self, fit: TaskFit, baselines: Mapping[str, list[FoldEstimates]]) -> str:
        evaluation, baseline = fit.evaluation, baselines["features_only"]
        (metric,) = evaluation.metrics["test_interval"]
        baseline_metrics = compute_split_metrics(fit.plan.holdout.label_set, baseline)
        scores = evaluation.metrics["test"][metric], baseline_metrics["test"][metric]
        margin = compute_test_margin(evaluation, baseline)
        return format_verdict("edges", metric, scores, margin, "without")


def read_graph_labels(
    collection: GraphData,
    label: Any,
    split: str | None,
    options: GraphOptions,
    label_task: str,
    groups: np.ndarray | None = None,
) -> LabelSet:
    """Read and split the labels. Molecules are grouped by structure, other graphs by `groups`."""
    table, _, metadata = get_collection_parts(collection)
    columns = table.columns.columns
    for keyword, name in (("label", label), ("split", split)):
        matches = (
            match_columns([*columns, *metadata.varying], name) if isinstance(name, str) else []
        )
        if matches and matches[0] not in columns:
            raise InputError(
                f"{metadata.varying[matches[0]]}: the column {matches[0]!r} differs from another "
                f"row of the same graph. `{keyword}` needs one value in all rows of a graph. "
                "Correct it, or give a table with a row for each graph with `graphs`."
            )
        if matches == [metadata.columns.get("smiles")]:
            raise InputError(f"`{keyword}` names {matches[0]!r}, the column of SMILES.")
    if not columns:
        raise InputError(
            f"The graphs have no column {label!r}, nor any other. Give a table with a row for each "
            "graph with `graphs`, or in Python pass the labels to fit."
        )
    scaffolds = None
    if metadata.molecules is not None:
        groups, scaffolds = (metadata.molecules[n].to_numpy() for n in ("structure", "scaffold"))
    return read_label_set(
        table,
        label,
        split,
        options,
        task=label_task,
        folds=options.folds,
        groups=groups,
        scaffolds=scaffolds,
        is_valid=metadata.readable,
    )


def _get_smiles(collection: GraphData) -> pl.Series | None:
    graph_table, _, metadata = get_collection_parts(collection)
    column = metadata.columns.get("smiles")
    return None if column is None else graph_table.columns[column]
