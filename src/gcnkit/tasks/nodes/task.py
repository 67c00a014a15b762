"""Node classification and regression as a ``Task``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import emit_warning
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData, Matrix
from gcnkit.learners.constant import ConstantLearner, get_constant_name
from gcnkit.learners.label_propagation import PropagationLearner
from gcnkit.modelfile import stored_as
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.labels import LabelCodec, LabelSet, read_input_labels, read_label_set
from gcnkit.sampling.receptive_field import Rows
from gcnkit.sampling.report_rows import select_report_rows
from gcnkit.tasks.base import Baseline, FitPlan, Tables, Task, TaskFit, TaskModel
from gcnkit.tasks.nodes.costs import NodeCosts
from gcnkit.tasks.nodes.fallback_fitting import FallbackFitter
from gcnkit.tasks.nodes.fallbacks import Fallbacks, Route, route_rows
from gcnkit.tasks.nodes.model import NodeDataset, NodePredictor
from gcnkit.tasks.nodes.options import NodeOptions
from gcnkit.tasks.nodes.search import BaselinePolicy, NodePlanner, SearchPolicy
from gcnkit.tasks.nodes.splitting import split_like_targets
from gcnkit.tasks.nodes.training import NodeLearner
from gcnkit.training.ensemble import Ensemble, EnsembleMember, calibrate_outputs
from gcnkit.training.ensemble_fitting import EnsembleFit, EnsemblePolicy
from gcnkit.training.evaluation import (
    Evaluation,
    FoldEstimates,
    ReportData,
    SplitEstimates,
    evaluate_labels,
    insert_held_out_predictions,
)
from gcnkit.training.intervals import compute_margin_of_error
from gcnkit.training.learner import TrainingSplit
from gcnkit.training.loop import train_network
from gcnkit.training.metric_formatting import format_verdict
from gcnkit.training.objectives import Objective, build_objective
from gcnkit.training.planner import LARGE_NODE_COUNT
from gcnkit.training.predictions import build_prediction_columns
from gcnkit.transforms.encoding import check_edges, encode_features
from gcnkit.transforms.input_state import InputState
from gcnkit.transforms.inputs import GraphInputs, TrainingInputs


@stored_as("node_state")
@dataclass(frozen=True, eq=False)
class NodeState:
    """What a node model stores beside its ensemble."""

    codec: LabelCodec
    split_column: str | None
    encoder: FeatureEncoder
    inputs: InputState
    fallbacks: Fallbacks


@dataclass(frozen=True, eq=False)
class _Holdout:
    label_set: LabelSet
    encoder: FeatureEncoder


class NodeTask(Task[NodeOptions, NodeDataset]):
    name = "nodes"
    supports_batches = supports_ranks = True

    def plan_fit(
        self, data: GraphData, label: str = "label", split: str | None = None, **_: Any
    ) -> FitPlan[NodeDataset]:
        options: Any = self.options
        table = data.node_table
        label_set = read_label_set(table, label, split, options, task=options.get_label_task())
        label_set, *rows, is_remote, split_notes = split_like_targets(
            data.undirected_adjacency, label_set, options.val_size, options.seed
        )
        encoder = FeatureEncoder.fit(
            table, supervision=label_set, keep=options.keep, raw=options.recipe == "paper"
        )
        inputs = TrainingInputs(data, encode_features(encoder, data), self.context.backend.device)
        train, validation = (Examples.from_rows(each, label_set.y) for each in rows)
        examples = TrainingSplit(train, validation)
        objective = build_objective(label_set.codec, options, train)
        dataset = NodeDataset(inputs, objective, train.select(slice(0)) if is_remote else train)
        planner = NodePlanner(dataset, train, options, self.context)
        is_batched, note = planner.choose_batch_mode(self.context.is_batched)
        inputs = inputs.with_batch_mode(is_batched)
        dataset = replace(dataset, inputs=inputs, has_remote_targets=is_remote)

        def estimate_validation(objective: Objective) -> np.ndarray:
            return self._estimate_validation(replace(dataset, objective=objective), examples)

        objective = build_objective(
            label_set.codec, options, train, validation, estimate_validation
        )
        refit_examples = None
        if label_set.split_column is None and len(label_set.val) + len(label_set.test):
            parts = label_set.train, label_set.val, label_set.test
            refit_examples = Examples.from_rows(np.sort(np.concatenate(parts)), label_set.y)
        return FitPlan(
            dataset=replace(dataset, objective=objective, is_refitted=refit_examples is not None),
            splits=[replace(examples, objective=objective)],
            holdout=_Holdout(label_set, encoder),
            refit_examples=refit_examples,
            is_batched=is_batched,
            notes=(*label_set.notes, *split_notes, *encoder.notes, note),
        )

    def list_learners(self, dataset: NodeDataset, split: TrainingSplit) -> list[NodeLearner]:
        planner = NodePlanner(dataset, split.train, self.options, self.context)
        return planner.list_first_learners(split.has_validation_labels)

    def build_policy(self, plan: FitPlan[NodeDataset], fold_index: int) -> EnsemblePolicy:
        if not self._is_searched(plan):
            return EnsemblePolicy()
        planner = NodePlanner(plan.dataset, plan.splits[0].train, self.options, self.context)
        return SearchPolicy(budget=planner.budget, planner=planner)

    def build_model(self, plan: FitPlan[NodeDataset], folds: Sequence[EnsembleFit]) -> TaskModel:
        (fold,), label_set, inputs = folds, plan.holdout.label_set, plan.dataset.inputs
        fitter = FallbackFitter(plan.dataset, fold, self.context)
        fallbacks = fitter.fit_fallbacks(self._is_searched(plan))
        members = fold.final_ensemble.members
        members += tuple(EnsembleMember(each, 0.0) for each in fitter.predictors[len(members) :])
        ensemble = replace(fold.final_ensemble, members=members)
        assert isinstance(inputs, TrainingInputs)
        recipes = [predictor.recipe for predictor in _list_networks(members)]
        input_state = inputs.export_state(recipes, identifies_graph=fallbacks.identifies_graph)
        state = NodeState(
            label_set.codec, label_set.split_column, plan.holdout.encoder, input_state, fallbacks
        )
        return TaskModel(state, (ensemble,))

    def evaluate_ensemble(
        self, plan: FitPlan[NodeDataset], folds: Sequence[EnsembleFit], model: TaskModel
    ) -> Evaluation:
        (fold,), label_set, dataset = folds, plan.holdout.label_set, plan.dataset
        members = fold.ensemble.members
        ensemble = replace(
            fold.ensemble, members=members + model.ensembles[0].members[len(members) :]
        )
        # Test nodes see the labels that `predict` would show them, as far as none is a test label.
        test_labels = fold.split.train
        if label_set.split_column is not None:
            test_labels = _read_labels(model, dataset.inputs.graph)
        splits = {}
        for name, rows, labels in (
            ("val", label_set.val, dataset.input_labels),
            ("test", label_set.test, test_labels),
        ):
            if len(rows):
                labelled = replace(dataset, input_labels=labels)
                routes = route_rows(model.state.fallbacks, ensemble, labelled, rows)
                splits[name] = SplitEstimates(rows, self._estimate_routes(routes, labelled, rows))
        assert ensemble.objective is not None
        return evaluate_labels(
            self.name,
            label_set,
            [FoldEstimates(ensemble.objective, len(fold.split.train), splits)],
            fold.list_member_records(),
            is_refitted=plan.refit_examples is not None,
            extra_metrics={"training": "mini-batch" if plan.is_batched else "full-batch"},
        )

    @classmethod
    def describe_model(cls, model: TaskModel) -> Evaluation:
        return Evaluation(task=cls.name, metrics={}, label=model.state.codec.column)

    def release_dataset(self, dataset: NodeDataset) -> NodeDataset:
        return replace(dataset, inputs=replace(dataset.inputs))

    def load_dataset(
        self, model: TaskModel, graph: GraphData, encoded: Matrix | None = None
    ) -> NodeDataset:
        """Return ``graph`` as the model reads it. ``encoded`` is its features, if at hand."""
        state, (ensemble,) = model.state, model.ensembles
        check_edges(state.inputs, graph)
        encoded = encode_features(state.encoder, graph) if encoded is None else encoded
        inputs = GraphInputs(graph, encoded, self.context.backend.device, state.inputs)
        assert ensemble.objective is not None
        dataset = NodeDataset(inputs, ensemble.objective, _read_labels(model, graph))
        costs, networks = NodeCosts(dataset), _list_networks(ensemble.members)
        # Layer-by-layer inference gives the same numbers in less memory.
        is_batched = (
            self.context.process_group.size > 1
            or graph.num_nodes > LARGE_NODE_COUNT
            or any(
                each.recipe.batch_size or not costs.fits_recipe(each.recipe) for each in networks
            )
        )
        return replace(dataset, inputs=inputs.with_batch_mode(is_batched))

    def select_routes(self, model: TaskModel, dataset: NodeDataset, rows: Rows) -> list[Route]:
        """Return ``route_rows``, with a warning if transductive members had to be left out."""
        (ensemble,), inputs = model.ensembles, dataset.inputs
        routes = route_rows(model.state.fallbacks, ensemble, dataset, rows)
        networks = _list_networks(ensemble.active_members)
        if not any(inputs.is_transductive(network.recipe) for network in networks):
            return routes
        if not inputs.matches_training_graph:
            emit_warning(
                "This is not the graph that the model was fitted on, so only the members that "
                "carry over to other graphs were used. Expect less than the model's test score."
            )
            return routes
        unreachable = inputs.unreachable_nodes
        if len(unreachable := unreachable if rows is None else np.intersect1d(unreachable, rows)):
            count, first = format_count(len(unreachable), "new node"), int(unreachable[0])
            emit_warning(
                f"No node that the model was fitted on is near {count}, such as "
                f"{inputs.graph.ids[first]!r}. Expect less there than the model's test score."
            )
        return routes

    def predict_table(
        self, model: TaskModel, dataset: NodeDataset, rows: Rows = None
    ) -> pl.DataFrame:
        """Return ``id`` and the prediction columns for ``rows``."""
        routes, classes = self.select_routes(model, dataset, rows), model.state.codec.classes
        estimates = self._estimate_routes(routes, dataset, rows)
        table = pl.DataFrame(build_prediction_columns(dataset.objective, classes, estimates))
        if dataset.objective.kind == "number":  # Each mixture has its own interval widths.
            for ensemble, indices in routes:
                if (objective := ensemble.objective) and objective is not dataset.objective:
                    indices = np.arange(len(table)) if indices is None else indices
                    columns = build_prediction_columns(objective, classes, estimates[indices])
                    table = table.with_columns(table[c.name].scatter(indices, c) for c in columns)
        return pl.DataFrame([*select_ids(dataset.inputs.graph, rows), *table])

    def embed_rows(self, model: TaskModel, dataset: NodeDataset, rows: Rows = None) -> np.ndarray:
        """Return the last hidden layer of the applicable network with the largest weight."""
        (ensemble,), inputs = model.ensembles, dataset.inputs
        predictor = _select_largest_member(ensemble)
        if inputs.is_transductive(predictor.recipe) and not inputs.matches_training_graph:
            unlabelled = replace(dataset, input_labels=dataset.input_labels.select(slice(0)))
            ((ensemble, _),) = self.select_routes(model, unlabelled, rows)
            predictor = _select_largest_member(ensemble)
        return predictor.build_model(dataset).compute_outputs(rows, embed=True).numpy(force=True)

    def predict_tables(self, model: TaskModel, data: GraphData, **_: Any) -> Tables:
        return {"predictions": self.predict_table(model, self.load_dataset(model, data))}

    def predict_fit_tables(self, fit: TaskFit, **_: Any) -> Tables:
        table = self.predict_table(fit.model, self._load_fit_dataset(fit))
        return {"predictions": insert_held_out_predictions(table, fit.evaluation)}

    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        dataset = self._load_fit_dataset(fit)
        graph, predictions = dataset.inputs.graph, tables.get("predictions")
        rows = select_report_rows(graph.num_nodes, graph.adjacency)
        drawn, indexed = (None if len(each) == graph.num_nodes else each for each in rows)
        if predictions is None:
            predictions = self.predict_table(fit.model, dataset, indexed)
            predictions = insert_held_out_predictions(predictions, fit.evaluation, indexed)
        embeddings = self.embed_rows(fit.model, dataset, drawn)
        data = ReportData(
            ids=graph.ids, rows=rows, embeddings=embeddings, predictions=predictions, graph=graph
        )
        return replace(fit.evaluation, report_data=data)

    def trace_hidden_layers(self, fit: TaskFit) -> list[np.ndarray]:
        """Return the first network's hidden layer before training and after each epoch.

        The same seed retraces the fit.
        """
        (fold,), dataset = fit.folds, self.release_dataset(fit.plan.dataset)
        trial = fold.trials[0]
        assert isinstance(trial.learner, NodeLearner)
        assert trial.history is not None
        context = replace(self.context, seed=trial.seed)
        module, layers = trial.learner.build_module(dataset, fold.split, context), []
        module.network.to(dataset.inputs.device)

        def record_layer(*_: Any) -> None:
            layers.append(module.model.compute_outputs(embed=True).numpy(force=True).copy())

        record_layer()
        recipe, last_epoch = trial.learner.recipe, trial.history.best_epoch
        train_network(module, recipe, context, record_layer, last_epoch, is_synchronous=True)
        return layers

    def list_baselines(self, fit: TaskFit, fold: EnsembleFit) -> Mapping[str, Baseline]:
        """Without features, ``features_only`` can do no better than the constant."""
        options, split = self.options, fold.split
        dataset = self.release_dataset(fit.plan.dataset)
        dataset = replace(dataset, input_labels=split.train, is_refitted=False)
        constant = features_only = Baseline([ConstantLearner()])
        if dataset.inputs.encoded is not None:
            defaults = NodeOptions(seed=options.seed, effort=options.effort)
            planner = NodePlanner(dataset, split.train, defaults, self.context)
            learners = planner.list_baseline_learners(split.has_validation_labels)
            # The fit's own networks are reused, unless the user's options shaped them.
            trials = () if options.get_overrides() or options.recipe != "auto" else fold.trials
            reused = [trial for trial in trials if trial.predictor.recipe.normalization is None]
            policy = BaselinePolicy(trial_count=len(trials))
            features_only = Baseline(learners[len(reused) :], policy, reused, dataset=dataset)
        return {
            get_constant_name(dataset.objective): constant,
            "features_only": features_only,
            "label_propagation": Baseline([PropagationLearner()], dataset=dataset),
        }

    def format_verdict(self, fit: TaskFit, baselines: Mapping[str, list[FoldEstimates]]) -> str:
        (key,), y = fit.evaluation.metrics["test_interval"], fit.plan.holdout.label_set.y
        folds = fit.evaluation.folds[0], baselines["features_only"][0]
        models = [(fold.objective, fold.splits["test"].estimates) for fold in folds]
        y = y[folds[0].splits["test"].rows]
        ours, theirs = (objective.compute_metrics(each, y)[key] for objective, each in models)
        has_features = fit.plan.dataset.inputs.encoded is not None
        rival = "from the features alone" if has_features else "from a constant guess"
        return format_verdict(
            "graph", key, (ours, theirs), compute_margin_of_error(models, y), rival
        )

    def _is_searched(self, plan: FitPlan[NodeDataset]) -> bool:
        return self.options.recipe == "auto" and plan.splits[0].has_validation_labels

    def _estimate_validation(self, dataset: NodeDataset, split: TrainingSplit) -> np.ndarray:
        """Return the validation estimates of a short run of the likeliest recipe."""
        planner = NodePlanner(dataset, split.train, self.options, self.context)
        learner = planner.list_first_learners(has_validation=False)[0]
        learner = NodeLearner(planner.limit_epochs(learner.recipe, 0.05))
        context = replace(self.context, progress=None, checkpoints=None)
        result = learner.fit_predictor(
            dataset, replace(split, objective=dataset.objective), context
        )
        assert result.validation_outputs is not None
        return calibrate_outputs(dataset.objective, result.validation_outputs)

    def _estimate_routes(self, routes: list[Route], dataset: NodeDataset, rows: Rows) -> np.ndarray:
        if len(routes) == 1:
            return routes[0].ensemble.predict_rows(dataset, rows, self.context)
        # The largest route predicts all rows, which saves gathering its receptive field.
        largest, *others = sorted(routes, key=lambda route: -np.asarray(route.indices).size)
        estimates = largest.ensemble.predict_rows(dataset, rows, self.context)
        for ensemble, indices in others:
            route_rows = indices if rows is None else rows[indices]
            estimates[indices] = ensemble.predict_rows(dataset, route_rows, self.context)
        return estimates

    def _load_fit_dataset(self, fit: TaskFit) -> NodeDataset:
        inputs = fit.plan.dataset.inputs
        return self.load_dataset(fit.model, inputs.graph, inputs.encoded)


def select_ids(graph: GraphData, rows: Rows) -> list[pl.Series]:
    """Return the ``id`` column of ``rows``, and ``type`` if ids are unique only within a type."""
    columns = [graph.output_ids.alias("id")]
    if graph.node_type_names is not None:
        columns.append(graph.node_type_names.alias("type"))
    return columns if rows is None else [column.gather(rows) for column in columns]


def _select_largest_member(ensemble: Ensemble) -> NodePredictor:
    return max(ensemble.members, key=lambda member: member.weight).predictor


def _list_networks(members: Sequence[EnsembleMember]) -> list[NodePredictor]:
    return [each.predictor for each in members if isinstance(each.predictor, NodePredictor)]


def _read_labels(model: TaskModel, graph: GraphData) -> Examples:
    """Return the labels in the node table that the model may read; none if no member would."""
    state, (ensemble,) = model.state, model.ensembles
    has_readers = any(network.recipe.labels for network in _list_networks(ensemble.members))
    if not has_readers and state.fallbacks.labelled_transfer is None:
        return Examples(np.zeros(0, np.int64), state.codec.create_missing_targets(0))
    rows, y, notes = read_input_labels(graph.node_table, state.codec, state.split_column)
    if any(network.recipe.labels for network in _list_networks(ensemble.active_members)):
        for note in notes:
            emit_warning(note)
    return Examples.from_rows(rows, y)
