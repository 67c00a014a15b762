"""The text task: graph networks, by default averaged with a linear SVM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData, Table
from gcnkit.io.documents import SAVED_TEXT_OPTION
from gcnkit.learners.constant import ConstantLearner
from gcnkit.learners.linear import LinearLearner, LinearPredictor, get_logit_offset
from gcnkit.modelfile import stored_as
from gcnkit.parsing.cells import cast_to_text
from gcnkit.parsing.names import find_column, match_columns
from gcnkit.preprocessing.duplicates import group_duplicate_documents
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.preprocessing.labels import LabelSet, read_label_set
from gcnkit.preprocessing.text import Tokens
from gcnkit.sampling.report_rows import select_report_rows
from gcnkit.storage import limits
from gcnkit.tasks.base import Baseline, FitPlan, Tables, TaskFit, TaskModel
from gcnkit.tasks.inductive import Holdout, InductiveTask, compute_test_margin
from gcnkit.tasks.text.network import TextNetworkLearner, TextPredictor
from gcnkit.tasks.text.word_graph import GRAPH, PAPER, Corpus, TextRecipe, WordGraph, WordNodes
from gcnkit.training.calibration import fit_ensemble_weights
from gcnkit.training.ensemble import Ensemble
from gcnkit.training.ensemble_fitting import EnsembleFit, EnsemblePolicy, Trial, TrialState
from gcnkit.training.evaluation import (
    Evaluation,
    FoldEstimates,
    MemberRecord,
    ReportData,
    compute_split_metrics,
    insert_held_out_predictions,
)
from gcnkit.training.learner import Learner, TrainingSplit
from gcnkit.training.objectives import build_objective

_NETWORK_COUNTS = {"quick": 1, "normal": 2, "thorough": 5}
# A calibrated network that has learned little predicts the prior, so this weight does little harm.
_MIN_NETWORK_WEIGHT = 0.3
# Per node and unit: the weight, Adam's state, the best weight, an activation and the gradients.
_BYTES_PER_UNIT = 40


@stored_as("text_state")
@dataclass(frozen=True, eq=False)
class TextState:
    codec: LabelCodec
    text_column: str
    words: WordNodes

    noun: ClassVar[str] = "document"


@dataclass(frozen=True, kw_only=True)
class TextPolicy(EnsemblePolicy):
    """The networks have equal weights. The SVM, if there is one, is the first trial."""

    has_linear: bool

    def derive_seed(self, seed: int, trial_index: int) -> int:
        return super().derive_seed(seed, max(trial_index - self.has_linear, 0))

    def compute_weights(self, trials: Sequence[Trial], split: TrainingSplit) -> np.ndarray:
        networks = trials[self.has_linear :]
        if not networks:  # Ctrl-C came before the first epoch, and embeddings need a network.
            raise KeyboardInterrupt
        if not self.has_linear:
            return np.full(len(networks), 1 / len(networks))
        weight = 1 / 3
        if split.objective is not None and split.has_validation_labels:
            # Listed twice, the SVM keeps two thirds unless validation gives evidence against it.
            mean = np.mean([trial.estimates for trial in networks], axis=0)
            estimates = [mean, trials[0].estimates, trials[0].estimates]
            weights = fit_ensemble_weights(split.objective, estimates, split.validation.y)
            weight = max(float(weights[0]), _MIN_NETWORK_WEIGHT)
        return np.array([1 - weight, *[weight / len(networks)] * len(networks)])

    def select_members(self, state: TrialState, weights: Sequence[float]) -> list[int]:
        indices = super().select_members(state, weights)
        return sorted(indices, key=lambda index: index < self.has_linear)


class TextTask(InductiveTask[Corpus]):
    name = "text"
    data_name = "documents"

    @property
    def recipe(self) -> TextRecipe:
        is_paper = self.options.recipe == "paper"
        recipe = replace(PAPER if is_paper else GRAPH, **self.options.get_overrides())
        return replace(recipe, stopping="best") if recipe.patience and not is_paper else recipe

    def plan_fit(self, data: GraphData, **targets: Any) -> FitPlan[Corpus]:
        options, recipe, table = self.options, self.recipe, data.node_table
        texts = _select_texts(table, targets["text"], "text")
        (text,) = texts.columns.columns
        for keyword in ("label", "split"):
            name = targets[keyword]
            if isinstance(name, str) and match_columns(table.columns.columns, name) == [text]:
                raise InputError(f"`text` and `{keyword}` both name the column {text!r}.")
        tokens = Tokens.from_texts(texts.columns[text])
        groups = group_duplicate_documents(tokens)
        label_set = read_label_set(
            table,
            targets["label"],
            targets["split"],
            options,
            task=options.get_label_task(),
            folds=options.folds,
            groups=groups,
        )
        token_counts = np.bincount(tokens.hashed_tokens.rows, minlength=len(table))
        if not token_counts[label_set.train].any():
            raise InputError(
                f"No training document has a word in the column {text!r}. Check `text`."
            )
        graph = WordGraph.from_tokens(tokens, recipe, options.window, self.context.backend.device)
        width = recipe.hidden * recipe.layers // 2 + len(label_set.codec.classes)
        byte_count = _BYTES_PER_UNIT * graph.features.width * width
        limits.check_memory(byte_count, "The network", "Lower `hidden`.")

        splits = []
        for fold in label_set.folds:
            train, validation = (Examples.from_rows(rows, label_set.y) for rows in fold[:2])
            objective = build_objective(label_set.codec, options, train, validation)
            splits.append(TrainingSplit(train, validation, objective))
        word_count = format_count(len(graph.words.vocabulary), "word")
        notes = list(label_set.notes)
        notes.append(
            f"The graph joins the documents and {word_count} by {graph.edge_count:,} edges."
        )
        if empty_count := int((token_counts == 0).sum()):
            notes.append(f"There is no word in {format_count(empty_count, 'document')}.")
        return FitPlan(
            dataset=Corpus(texts, tokens, graph.words, graph),
            splits=splits,
            holdout=Holdout.from_groups(label_set, groups),
            refit_examples=self._select_refit_examples(table, label_set),
            notes=tuple(notes),
        )

    def _select_refit_examples(self, table: Table, label_set: LabelSet) -> Examples | None:
        """Return every label of a drawn split, or the rows that a split column marks train."""
        if label_set.split_column is None:
            rows = np.unique(np.concatenate(label_set.folds[0]))
        elif self.options.recipe == "paper":  # The published protocol never trains on val rows.
            return None
        else:
            rows = label_set.marked_train
        is_needed = len(label_set.folds) == 1 and len(rows) > len(label_set.train)
        return Examples.from_rows(rows, label_set.y) if is_needed else None

    def list_learners(self, dataset: Corpus, split: TrainingSplit) -> list[Learner[Any]]:
        options = self.options
        count = 1 if options.recipe == "paper" else _NETWORK_COUNTS[options.effort]
        linear: list[Learner[Any]] = [LinearLearner()] if options.recipe == "auto" else []
        return [*linear, *[TextNetworkLearner(self.recipe)] * count]

    def build_policy(self, plan: FitPlan[Corpus], fold_index: int) -> EnsemblePolicy:
        has_linear = self.options.recipe == "auto"
        return TextPolicy(has_linear=has_linear, calibrates_average=has_linear)

    def finalize_ensemble(self, ensemble: Ensemble) -> Ensemble:
        """Exempt each network's prior from that network's calibration."""
        members, offset = list(ensemble.members), get_logit_offset(ensemble.objective)
        for index, member in enumerate(members):
            if isinstance(predictor := member.predictor, TextPredictor):
                outputs = (predictor.prior_outputs - offset) / member.inverse_temperature + offset
                predictor = replace(predictor, prior_outputs=outputs)
                members[index] = replace(member, predictor=predictor)
        return replace(ensemble, members=tuple(members))

    def select_tested_ensemble(self, plan: FitPlan[Corpus], fold: EnsembleFit) -> Ensemble:
        """With a split column, the refit has no test labels, so the saved model is tested."""
        return fold.final_ensemble if plan.holdout.label_set.split_column else fold.ensemble

    def list_member_records(self, fold: EnsembleFit) -> list[MemberRecord]:
        return sorted(fold.list_member_records(), key=lambda record: record.history is None)

    def export_state(self, plan: FitPlan[Corpus], folds: Sequence[EnsembleFit]) -> TextState:
        (text,) = plan.dataset.table.columns.columns
        return TextState(plan.holdout.label_set.codec, text, plan.dataset.words)

    def release_dataset(self, dataset: Corpus) -> Corpus:
        return replace(dataset, tokens=replace(dataset.tokens), graph=None)

    def prepare_dataset(self, state: TextState, data: GraphData) -> Corpus:
        texts = _select_texts(data.node_table, state.text_column, SAVED_TEXT_OPTION)
        return Corpus(texts, Tokens.from_texts(texts.columns.to_series()), state.words)

    def predict_tables(self, model: TaskModel, data: GraphData, **arguments: Any) -> Tables:
        return {"predictions": self.predict_labels(model, self.prepare_dataset(model.state, data))}

    def predict_fit_tables(self, fit: TaskFit, **arguments: Any) -> Tables:
        predictions = self.predict_labels(fit.model, fit.plan.dataset)
        return {"predictions": insert_held_out_predictions(predictions, fit.evaluation)}

    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        table = fit.plan.dataset.table
        rows = select_report_rows(len(table))
        report_data = ReportData(
            ids=table.ids,
            rows=rows,
            embeddings=self.compute_embeddings(fit.model, fit.plan.dataset, rows.drawn),
            predictions=(tables or self.predict_fit_tables(fit))["predictions"],
            texts=cast_to_text(table.columns.to_series()),
        )
        return replace(fit.evaluation, report_data=report_data)

    def list_baselines(self, fit: TaskFit, fold: EnsembleFit) -> Mapping[str, Baseline]:
        """The baselines learn from the labels of the tested model, and reuse its SVM."""
        tested, train = self.select_tested_ensemble(fit.plan, fold), fold.split.train
        if tested is not fold.ensemble:
            train = fit.plan.refit_examples
        split = TrainingSplit(train, train.select(slice(0)), fold.split.objective)
        predictor = tested.members[-1].predictor
        linear = Baseline([LinearLearner()], split=split)
        if isinstance(predictor, LinearPredictor):
            trial = Trial(LinearLearner(), 0, predictor, None)
            linear = Baseline([], earlier_trials=[trial], split=split)
        return {"majority": Baseline([ConstantLearner()], split=split), "tfidf_linear": linear}

    def format_verdict(self, fit: TaskFit, baselines: Mapping[str, list[FoldEstimates]]) -> str:
        evaluation, linear = fit.evaluation, baselines["tfidf_linear"]
        (metric,) = evaluation.metrics["test_interval"]
        score = evaluation.metrics["test"][metric]
        linear_score = compute_split_metrics(fit.plan.holdout.label_set, linear)["test"][metric]
        outcome = "better" if score > linear_score else "worse"
        if abs(score - linear_score) <= compute_test_margin(evaluation, linear):
            outcome = "neither clearly better nor worse"
        return (
            f"The model is {outcome} than TF-IDF with a linear model alone: "
            f"{score:.1%} against {linear_score:.1%}."
        )


def _select_texts(table: Table, name: str, option: str) -> Table:
    """Return `table` with only the column `name`. Messages refer to the name as `option`."""
    source = table.origin.source if table.origin else "the table of documents"
    column = find_column(table.columns.columns, name, option=option, table=source)
    return replace(table, columns=pl.DataFrame([table.columns[column]]), features=None)
