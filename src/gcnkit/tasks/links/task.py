"""Link prediction as a ``Task``."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final, override

import numpy as np
import polars as pl
from scipy.special import expit

from gcnkit.errors import InputError, emit_warning
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import GraphData
from gcnkit.io.reading.pairs import read_pairs
from gcnkit.io.vectors import build_vector_table
from gcnkit.learners.link_heuristics import HeuristicName, LinkHeuristic
from gcnkit.preprocessing.bipartite import LOCAL_SIDE, UNKNOWN_SIDE, find_sides
from gcnkit.preprocessing.columns import fit_without_labels
from gcnkit.sampling.ranking import rank_pairs
from gcnkit.sampling.receptive_field import FeatureStore
from gcnkit.sampling.report_rows import select_report_rows
from gcnkit.sampling.retrieval import Retriever
from gcnkit.storage.limits import check_memory
from gcnkit.tasks.base import Baseline, FitPlan, Tables, Task, TaskFit, TaskModel
from gcnkit.tasks.links.evaluation import LinkPolicy, RankingProblem, choose_candidate_scale
from gcnkit.tasks.links.inputs import LinkInputs, LinkState
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.links.planning import GraphSizes, choose_plan, needs_layerwise_inference
from gcnkit.tasks.links.predictor import build_retriever, score_pairs
from gcnkit.tasks.links.recipes import LinkPlan
from gcnkit.tasks.links.split import Links, LinkSplit, split_links
from gcnkit.tasks.links.training import LinkLearner
from gcnkit.training.ensemble_fitting import EnsembleFit
from gcnkit.training.evaluation import Evaluation, LinkScores, ReportData
from gcnkit.training.learner import TrainingSplit
from gcnkit.training.ranking_metrics import compute_auc_interval, compute_pair_metrics
from gcnkit.transforms.encoding import check_edges, encode_features
from gcnkit.transforms.feature_weighting import limit_dropout
from gcnkit.transforms.inputs import GraphInputs

_BYTES_PER_OUTPUT_ROW = 100
_MAX_DENSE_DROPOUT = 0.3
# Above this many nodes, the report does not compute the recommendations itself.
_MAX_REPORT_NODES = 50_000


class LinkHoldout(NamedTuple):
    """The whole graph and its split, which only the evaluation receives."""

    graph: GraphData
    split: LinkSplit


@final
@dataclass(frozen=True)
class LinkTask(Task[LinkOptions, LinkInputs]):
    """Every metric is computed from the training links alone. Predictions read all links."""

    name = "links"
    supports_batches = True

    @override
    def plan_fit(self, data: GraphData, **targets: Any) -> FitPlan[LinkInputs]:
        options, context = self.options, self.context
        if options.val_size or options.test_size:
            _check_time_columns(data)
        self._check_output_size(data)
        encoder = fit_without_labels(data.node_table, options.keep, raw=options.recipe == "paper")
        sizes = GraphSizes.from_graph(data, encoder, context.backend.device)
        choose_plan(sizes, options, context.is_batched)  # Refuses before the links are copied.
        links = Links.from_graph(data)
        sides = find_sides(data, links.to_matrix(), options.two_sided)
        fractions, has_features = (options.val_size, options.test_size), encoder.width > 0
        split = split_links(links, sides, *fractions, context.seed, context.backend, has_features)
        del links
        sizes = sizes._replace(train_count=len(split.train.links))
        plan, plan_note = choose_plan(sizes, options, context.is_batched)
        train_matrix = split.train.links.to_matrix()
        return FitPlan(
            dataset=LinkInputs.fit_state(data, train_matrix, encoder, sides, plan, sizes),
            splits=[TrainingSplit(split.train, split.val)],
            holdout=LinkHoldout(data, split),
            is_batched=bool(plan.recipe.batch_size),
            notes=(*_iterate_notes(data, sides, split), *encoder.notes, plan_note),
        )

    @override
    def list_learners(self, dataset: LinkInputs, split: TrainingSplit) -> list[LinkLearner]:
        recipe, count = dataset.plan
        if dataset.features is not None and self.options.input_dropout is None:
            matrix, rate = dataset.features.matrix, recipe.input_dropout
            rate = min(rate, _MAX_DENSE_DROPOUT) if isinstance(matrix, np.ndarray) else rate
            recipe = replace(recipe, input_dropout=limit_dropout(matrix, rate))
        return [LinkLearner(recipe, self.context.seed)] * count

    @override
    def build_policy(self, plan: FitPlan[LinkInputs], fold_index: int) -> LinkPolicy:
        return LinkPolicy()

    @override
    def export_state(self, plan: FitPlan[LinkInputs], folds: Sequence[EnsembleFit]) -> LinkState:
        inputs, (graph, split), scale = plan.dataset, plan.holdout, 1
        retriever = build_retriever(folds[0].ensemble, inputs, self.context)
        inputs.cache["retriever"] = retriever
        if self.options.candidates is None and not folds[0].is_interrupted:
            is_source, k = _get_source_mask(graph), int(self.options.top_k)
            scale = choose_candidate_scale(retriever, split.val, is_source, k)
        return replace(inputs.state, candidate_scale=scale)

    @override
    def evaluate_ensemble(
        self, plan: FitPlan[LinkInputs], folds: Sequence[EnsembleFit], model: TaskModel
    ) -> Evaluation:
        inputs, (graph, split), (fold,) = plan.dataset, plan.holdout, folds
        (train, val, test), k = split, int(self.options.top_k)
        val_logits, test_logits = (
            score_pairs(fold.ensemble, inputs, self.context, part.pairs) for part in (val, test)
        )
        members = [member for member in fold.list_member_records() if member.history]
        metrics: dict[str, Any] = {
            "task": self.name,
            "links": {"train": len(train.links), "val": val.link_count, "test": test.link_count},
            "val": compute_pair_metrics(val.is_link, val_logits),
            "test": compute_pair_metrics(test.is_link, test_logits),
            "test_interval": {},
            "training": "mini-batch" if plan.is_batched else "full-batch",
            "networks": [
                {"recipe": name, "epochs": len(history.losses), "kept_epoch": history.best_epoch}
                for name, history, *_ in members
                if history is not None
            ],
        }
        if test.link_count:
            problem = RankingProblem.from_test_links(split, _get_source_mask(graph))
            retriever = inputs.cache["retriever"]
            count = self._count_candidates(retriever, model)
            ranking = retriever.retrieve_top_k(problem.sources, k, count, problem.excluded)
            metrics["test"] |= problem.compute_metrics(ranking, k)
            counts = test.link_count, test.non_links.shape[1]
            interval = compute_auc_interval(metrics["test"]["roc_auc"], *counts)
            metrics["test_interval"] = {"roc_auc": interval}
        if graph.edge_times is not None:
            metrics["unscored_links"] = {"val": val.unscored_count, "test": test.unscored_count}
        if isinstance(fallback := fold.trials[-1].predictor, LinkHeuristic):
            metrics["fallback"] = fallback.name
            _warn_about_fallback(fallback.name)
        rows = select_report_rows(graph.num_nodes, graph.adjacency)
        vectors = fold.trials[0].predictor.get_vectors(inputs)[rows.drawn].numpy(force=True)
        return Evaluation(
            task=self.name,
            metrics=metrics,
            members=tuple(members),
            link_scores=LinkScores(test.pairs, test.is_link, test_logits, inputs.graph.degrees),
            report_data=ReportData(ids=graph.ids, rows=rows, embeddings=vectors, graph=graph),
        )

    @override
    def release_dataset(self, dataset: LinkInputs) -> LinkInputs:
        dataset.cache.clear()
        return replace(dataset.with_links(dataset.graph.matrix), features=None)

    @override
    def list_baselines(self, fit: TaskFit, fold: EnsembleFit) -> Mapping[str, Baseline]:
        names: list[HeuristicName] = ["adamic_adar", "common_neighbours"]
        if fit.model.state.is_bipartite:  # The two sides share no neighbors.
            names.append("popularity")
        return {name: Baseline([LinkHeuristic(name)]) for name in names}

    @override
    def compare_baselines(self, fit: TaskFit) -> dict[str, Any]:
        (graph, split), k = fit.plan.holdout, int(self.options.top_k)
        if not split.test.link_count:
            return {"baselines": {}}
        problem, baselines = RankingProblem.from_test_links(split, _get_source_mask(graph)), {}
        for name, (ensemble, inputs) in self.fit_baselines(fit, fit.folds[0]).items():
            scores = ensemble.predict_rows(inputs, split.test.pairs, self.context)
            heuristic = ensemble.members[0].predictor
            ranking = heuristic.retrieve_top_k(inputs, problem.sources, k, problem.excluded)
            baselines[name] = compute_pair_metrics(split.test.is_link, scores)
            baselines[name] |= problem.compute_metrics(ranking, k)
        return {"baselines": baselines}

    @override
    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        if not tables and fit.plan.holdout.graph.num_nodes <= _MAX_REPORT_NODES:
            tables = self.predict_fit_tables(fit)
        assert fit.evaluation.report_data is not None
        report_data = replace(fit.evaluation.report_data, top_links=tables.get("links"))
        return replace(fit.evaluation, report_data=report_data)

    @override
    def predict_fit_tables(self, fit: TaskFit, **arguments: Any) -> Tables:
        return self.predict_tables(fit.model, fit.plan.holdout.graph, **arguments)

    @override
    def predict_tables(
        self, model: TaskModel, data: GraphData, pairs: Any = None, **arguments: Any
    ) -> Tables:
        """Return ``links``: the scores of ``pairs``, or else each source's ``top_k`` new links."""
        rows = None if pairs is None else read_pairs(pairs, data)
        inputs, (ensemble,) = self.prepare_inputs(model, data, rows is None), model.ensembles
        if rows is not None:
            ranking = rank_pairs(rows, score_pairs(ensemble, inputs, self.context, rows))
        else:
            self._check_output_size(data)
            if unknown_count := int(np.count_nonzero(inputs.sides == UNKNOWN_SIDE)):
                emit_warning(
                    f"The side of {format_count(unknown_count, 'node')} is unknown, so they are in "
                    "no recommendation. An edge, or a node column that names each side, settles it."
                )
            retriever, k = build_retriever(ensemble, inputs, self.context), int(self.options.top_k)
            count = self._count_candidates(retriever, model)
            ranking = retriever.retrieve_top_k(np.flatnonzero(_get_source_mask(data)), k, count)
        inputs.cache.clear()
        sources, targets = map(data.output_ids.gather, ranking.pairs)
        scores = expit(ranking.scores.astype(np.float64))
        columns = {"source": sources, "target": targets, "score": scores, "rank": ranking.ranks}
        return {"links": pl.DataFrame(columns)}

    def embed_nodes(self, model: TaskModel, graph: GraphData) -> pl.DataFrame:
        """Return the table of the first network's node vectors."""
        predictor = model.ensembles[0].members[0].predictor
        vectors = predictor.get_vectors(self.prepare_inputs(model, graph, False)).numpy(force=True)
        return build_vector_table(graph.output_ids, vectors, graph.node_type_names)

    def prepare_inputs(self, model: TaskModel, graph: GraphData, needs_sides: bool) -> LinkInputs:
        """Transform ``graph`` with the model's state. Without ``needs_sides``, all sides are 0."""
        state, members = model.state, model.ensembles[0].members
        device = self.context.backend.device
        check_edges(state.inputs, graph)
        sizes = GraphSizes.from_graph(graph, state.encoder, device)
        plan = LinkPlan(members[0].predictor.recipe, len(members))
        is_batched = needs_layerwise_inference(plan, sizes)
        links = Links.from_graph(graph).to_matrix()
        bare = GraphData.from_adjacency(graph.ids, links)
        structure = GraphInputs(bare, None, device, state.inputs, is_batched=is_batched)
        features = None
        if (encoded := encode_features(state.encoder, graph)) is not None:
            features = FeatureStore(state.weighting.transform(encoded), device)
        elif plan.recipe.is_autoencoder and not structure.matches_training_graph:
            raise InputError(
                'Without features, `recipe="paper"` identifies nodes only by their ids, and this '
                "graph shares too few ids and edges with the training graph. Fit with "
                '`recipe="auto"` for a model that applies to other graphs.'
            )
        sides = np.zeros(graph.num_nodes, np.int8)
        if needs_sides:
            sides = find_sides(graph, links, state.is_bipartite or graph.id_spaces is not None)
        return LinkInputs(structure, features, state, sides, plan, sizes)

    def _count_candidates(self, retriever: Retriever, model: TaskModel) -> int:
        default_count = retriever.count_candidates(int(self.options.top_k))
        return int(self.options.candidates or default_count * model.state.candidate_scale)

    def _check_output_size(self, graph: GraphData) -> None:
        count = graph.num_nodes * min(int(self.options.top_k), graph.num_nodes)
        check_memory(count * _BYTES_PER_OUTPUT_ROW, f"A table of {count:,} links", "Lower `top_k`.")


def _get_source_mask(graph: GraphData) -> np.ndarray:
    """Return the nodes that get a list. With two id spaces, each output column keeps to one."""
    if graph.id_spaces is None or graph.partitions is None:
        return np.ones(graph.num_nodes, bool)
    return graph.partitions > 0


def _warn_about_fallback(name: HeuristicName) -> None:
    remedy = f"so the model ranks pairs by the heuristic {name!r} instead"
    if name == "constant":
        remedy = "and no heuristic beats chance, so the model gives all pairs the same score"
    emit_warning(f"The trained network scored below chance on validation, {remedy}.")


def _check_time_columns(graph: GraphData) -> None:
    if graph.edge_times is None and (columns := graph.unused_time_columns):
        raise InputError(
            f"The edges have times in {format_names(columns)}, and a random split would score the "
            "model on links that precede its training links. Read the graph with "
            f'`time="{columns[0]}"` to hold out the latest links, or with '
            f"`ignore={json.dumps([f'edges:{name}' for name in columns])}` to split at random."
        )


def _iterate_notes(graph: GraphData, sides: np.ndarray, split: LinkSplit) -> Iterator[str]:
    if graph.directed:
        yield "Links have no direction: an edge either way makes a pair a known link."
    if sides.any():
        first, second = (np.count_nonzero(sides == side) for side in (1, -1))
        remedy = "`two_sided=False` overrides that."
        if graph.id_spaces is not None:
            remedy = f"Each {graph.id_spaces[0]!r} gets a list of {graph.id_spaces[1]!r}."
        yield (
            f"The graph is bipartite, with {first:,} and {second:,} nodes, so only pairs across "
            f"the two sides are sampled and recommended. {remedy}"
        )
    if local_count := int(np.count_nonzero(abs(sides) == LOCAL_SIDE)):
        yield (
            f"The side of {format_count(local_count, 'node')} is known only within their own "
            "connected components, so they are recommended only there."
        )
    if graph.edge_times is not None:
        yield "The links are split by time: the latest are held out."
    if count := split.val.unscored_count + split.test.unscored_count:
        total = count + split.val.link_count + split.test.link_count
        yield (
            f"{count:,} of the {format_count(total, 'held-out link')} cannot be scored, because "
            "they belong to new nodes that have no earlier link. The metrics cover the other "
            f"{total - count:,}."
        )
