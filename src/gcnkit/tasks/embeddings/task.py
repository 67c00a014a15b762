"""Node embedding as a ``Task``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, final, override

import numpy as np

from gcnkit.errors import InputError, emit_warning
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData, Matrix
from gcnkit.io.vectors import build_vector_table
from gcnkit.modelfile import stored_as
from gcnkit.preprocessing.columns import FeatureEncoder, fit_without_labels
from gcnkit.sampling.receptive_field import FeatureStore
from gcnkit.sampling.report_rows import select_report_rows
from gcnkit.storage.limits import check_memory
from gcnkit.tasks.base import FitPlan, Tables, Task, TaskFit, TaskModel
from gcnkit.tasks.embeddings.contrastive import (
    FEATURES,
    SPECTRAL,
    ContrastiveLearner,
    EmbeddingInputs,
)
from gcnkit.tasks.embeddings.options import EmbeddingOptions
from gcnkit.tasks.embeddings.skipgram import MIN_TRAINING_DIM, SKIP_GRAM, SkipGramLearner
from gcnkit.training.ensemble_fitting import EnsembleFit
from gcnkit.training.evaluation import Evaluation, ReportData
from gcnkit.training.learner import Learner, TrainingSplit
from gcnkit.training.schedule import Schedule
from gcnkit.transforms.encoding import check_edges, encode_features
from gcnkit.transforms.feature_weighting import FeatureWeighting, limit_dropout
from gcnkit.transforms.input_state import InputConfig, InputState
from gcnkit.transforms.inputs import GraphInputs, TrainingInputs

_EPOCH_FACTORS = {"quick": 1 / 3, "normal": 1, "thorough": 3}
# Training holds about this many bytes for each value of the result.
_BYTES_PER_VALUE = 64
# With fewer features than this, a spectral embedding is added by default.
_MIN_FEATURE_COUNT, _SPECTRAL_DIMENSIONS = 64, 128


@stored_as("embedding_state")
@dataclass(frozen=True, eq=False)
class EmbeddingState:
    """What an embedding model keeps of its training graph.

    Attributes:
        encoder: None for DeepWalk and node2vec.
        weighting: None without features.
        is_strict: Whether nodes that have no spectral embedding are refused or get zeros. In models
            of formats 1 and 2, they are embedded from their other inputs.
    """

    encoder: FeatureEncoder | None
    inputs: InputState
    weighting: FeatureWeighting | None = None
    is_strict: bool = True


@final
@dataclass(frozen=True)
class EmbeddingTask(Task[EmbeddingOptions, EmbeddingInputs]):
    """An ensemble of one network, without held-out data. ``FitPlan.holdout`` is its state."""

    name = "embeddings"

    @override
    def plan_fit(self, data: GraphData, **targets: Any) -> FitPlan[EmbeddingInputs]:
        options, device = self.options, self.context.backend.device
        if not data.num_edges:
            raise InputError("The graph has no edge between two different nodes to learn from.")
        check_memory(
            data.num_nodes * max(int(options.dim), MIN_TRAINING_DIM) * _BYTES_PER_VALUE,
            f"Embedding {data.num_nodes:,} nodes",
            "Lower `dim`, or use a smaller graph.",
        )
        structure = TrainingInputs(data, None, device, spectral_dimensions=_SPECTRAL_DIMENSIONS)
        notes: tuple[str, ...] = ()
        if options.method != "gcn":
            state, dataset = EmbeddingState(None, structure.state), EmbeddingInputs(structure)
            if data.nodes.width or data.features is not None:
                notes = (f"{options.method} reads only the edges, and no column or feature.",)
        else:
            encoder = fit_without_labels(data.node_table, options.keep)
            encoded, is_spectral = encode_features(encoder, data), options.spectral
            weighting, matrix = (
                (None, None) if encoded is None else FeatureWeighting.fit_transform(encoded)
            )
            if is_spectral is None:
                is_spectral = encoder.width < _MIN_FEATURE_COUNT
            if matrix is None and not is_spectral:
                raise InputError("`spectral=False` needs node features, and the graph has none.")
            input_state = structure.export_state(
                [InputConfig(spectral=True)] if is_spectral else []
            )
            state = EmbeddingState(encoder, replace(input_state, directed=False), weighting)
            dataset, notes = _build_inputs(structure, matrix, is_spectral), encoder.notes
        return FitPlan(dataset=dataset, splits=[TrainingSplit()], holdout=state, notes=notes)

    @override
    def list_learners(self, dataset: EmbeddingInputs, split: TrainingSplit) -> list[Learner[Any]]:
        options, dim = self.options, int(self.options.dim)
        if options.method != "gcn":
            walk_recipe = replace(
                SKIP_GRAM,
                name=options.method,
                walk_length=int(options.walk_length or SKIP_GRAM.walk_length),
                window=int(options.window or SKIP_GRAM.window),
                p=float(options.p),
                q=float(options.q),
            )
            return [SkipGramLearner(self._apply_options(walk_recipe), dim)]
        recipe = SPECTRAL if dataset.is_spectral else FEATURES
        if len(dataset.features) > dataset.is_spectral:
            rate = limit_dropout(dataset.features[0].matrix, recipe.input_dropout)
            recipe = replace(recipe, input_dropout=rate)
        return [ContrastiveLearner(self._apply_options(recipe), dim)]

    @override
    def export_state(
        self, plan: FitPlan[EmbeddingInputs], folds: Sequence[EnsembleFit]
    ) -> EmbeddingState:
        return plan.holdout

    @override
    def evaluate_ensemble(
        self, plan: FitPlan[EmbeddingInputs], folds: Sequence[EnsembleFit], model: TaskModel
    ) -> Evaluation:
        (member,) = folds[0].list_member_records()
        assert member.history is not None
        losses = member.history.losses
        metrics = {"task": "embedding", "method": self.options.method}
        return Evaluation(
            task=self.name,
            metrics=metrics | {"epochs": len(losses), "loss": losses[-1]},
            members=(member,),
        )

    @override
    def release_dataset(self, dataset: EmbeddingInputs) -> EmbeddingInputs:
        structure = dataset.structure
        return EmbeddingInputs(TrainingInputs(structure.graph, None, structure.device))

    @override
    def predict_tables(self, model: TaskModel, data: GraphData, **arguments: Any) -> Tables:
        state: EmbeddingState = model.state
        structure = GraphInputs(data, None, self.context.backend.device, state.inputs)
        inputs, zero_rows = EmbeddingInputs(structure), np.zeros(0, np.int64)
        if state.encoder is not None:
            check_edges(state.inputs, data)
            is_spectral = _uses_spectral(state, structure)
            if (matrix := encode_features(state.encoder, data)) is not None:
                assert state.weighting is not None
                matrix = state.weighting.transform(matrix)
            inputs = _build_inputs(structure, matrix, is_spectral)
            if matrix is None and state.is_strict:
                zero_rows = structure.unreachable_nodes
        vectors = model.ensembles[0].predict_rows(inputs, None, self.context)
        if len(zero_rows):
            vectors[zero_rows] = 0
            emit_warning(
                f"Wrote zero vectors for {format_count(len(zero_rows), 'new node')} with no "
                "features and no short path to a training node. Fit on this graph to embed them."
            )
        return {"embeddings": build_vector_table(data.output_ids, vectors, data.node_type_names)}

    @override
    def predict_fit_tables(self, fit: TaskFit, **arguments: Any) -> Tables:
        return self.predict_tables(fit.model, fit.plan.dataset.structure.graph)

    @override
    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        graph, tables = fit.plan.dataset.structure.graph, tables or self.predict_fit_tables(fit)
        vectors = tables["embeddings"].drop("id", "type", strict=False)
        rows = select_report_rows(graph.num_nodes, graph.adjacency)
        report_data = ReportData(ids=graph.ids, rows=rows, embeddings=vectors, graph=graph)
        return replace(fit.evaluation, report_data=report_data)

    def _apply_options[Recipe: Schedule](self, recipe: Recipe) -> Recipe:
        epochs = round(recipe.epochs * _EPOCH_FACTORS[self.options.effort])
        return replace(replace(recipe, epochs=epochs), **self.options.get_overrides())


def _build_inputs(
    structure: GraphInputs, features: Matrix | None, is_spectral: bool
) -> EmbeddingInputs:
    matrices = [] if features is None else [features]
    if is_spectral:
        spectral = structure.spectral_features
        matrices.append(spectral * np.float32(2 / spectral.shape[1] ** 0.5))  # Unit rows.
    stores = tuple(FeatureStore(matrix, structure.device) for matrix in matrices)
    return EmbeddingInputs(structure, stores, is_spectral)


def _uses_spectral(state: EmbeddingState, structure: GraphInputs) -> bool:
    """Return whether the spectral embedding is an input. Refuses a graph that it does not fit."""
    if state.inputs.embedding is None or structure.matches_training_graph:
        return state.inputs.embedding is not None
    problem = (
        "The model is transductive: it reads the spectral embedding of its training graph, and "
        "this graph shares too few of its ids and edges."
    )
    if state.weighting is None:
        raise InputError(f"{problem} Include the training graph, or fit on this one.")
    if state.is_strict:
        raise InputError(
            f"{problem} Include the training graph, or fit with `spectral=False` for a model that "
            "embeds any graph with the same features."
        )
    emit_warning(f"{problem} Only its features were used.")
    return False
