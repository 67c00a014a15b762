"""The adaptive search over recipes: what the budget and memory allow, and what to train next."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gcnkit.errors import InputError
from gcnkit.learners.label_propagation import BRIEF_PROPAGATION, compute_score
from gcnkit.options.base import parse_fanout
from gcnkit.preprocessing.examples import Examples
from gcnkit.storage.limits import check_memory
from gcnkit.tasks.nodes import candidates
from gcnkit.tasks.nodes.costs import NodeCosts
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.tasks.nodes.options import NodeOptions
from gcnkit.tasks.nodes.recipes import LABELS, PAPER, RECIPES, RESERVE
from gcnkit.tasks.nodes.training import NodeLearner
from gcnkit.training import planner
from gcnkit.training.context import RunContext
from gcnkit.training.cost_model import Cost
from gcnkit.training.ensemble_fitting import TRIAL_FRACTION, EnsemblePolicy, TrialState
from gcnkit.training.recipe import Recipe

_BUDGETS = {"quick": 4.2, "normal": 24.0, "thorough": 120.0}
_MAX_NETWORKS = {"quick": 4, "normal": 12, "thorough": 30}
# The budget grows in proportion to a graph beyond this many nodes, with 25 entries counting as one.
_REFERENCE_NODE_COUNT = 55_000
# Mini-batches repeat work on a small graph, and save most of it on a very large one.
_SMALL_BATCHED_FACTOR, _MAX_SMALL_SCALE, _LARGE_BATCHED_FACTOR = 2.0, 3.0, 1 / 12
# Fractions of the budget: for all first runs, for the last candidate, and for later ones.
_FIRST_ROUND_FRACTION, _LAST_CANDIDATE_FRACTION = 0.7, 0.1
_STRUCTURAL_FRACTION, _RESERVE_FRACTION = 0.25, 0.1
_BASELINE_FRACTION, _MAX_BASELINE_NETWORKS = 0.15, 4
# A run takes at least this many epochs, or in mini-batches this many steps.
_MIN_EPOCHS, _MIN_STEPS = 40, 150
_MIN_BATCH_SIZE, _DEFAULT_FANOUT = 32, (15, 10, 5)


class NodePlanner:
    """Fits recipes to the options, the memory and the budget of one fit."""

    def __init__(
        self, dataset: NodeDataset, train: Examples, options: NodeOptions, context: RunContext
    ) -> None:
        self.dataset, self.train, self.options = dataset, train, options
        self.costs, self._group = NodeCosts(dataset, len(train)), context.process_group
        inputs = dataset.inputs
        scale = max((len(dataset) + inputs.symmetric_adjacency.nnz / 25) / _REFERENCE_NODE_COUNT, 1)
        if inputs.is_batched:
            small = _SMALL_BATCHED_FACTOR * min(scale, _MAX_SMALL_SCALE)
            scale = max(small, _LARGE_BATCHED_FACTOR * scale)
        self.budget = _BUDGETS[options.effort] * scale * self.costs.rates.budget_scale
        self.budget *= TRIAL_FRACTION if dataset.is_refitted else 1

    def choose_batch_mode(self, is_forced: bool = False) -> tuple[bool, str]:
        """Return whether to train in mini-batches, and a note that says why."""
        inputs, costs = self.dataset.inputs, self.costs
        recipe = self.apply_overrides(RECIPES.get(self.options.recipe, LABELS))
        if recipe.degrees and inputs.encoded is None:
            recipe = replace(recipe, spectral=True)
        batched = self._convert_to_batches(recipe)
        full_cost, batched_cost = (
            Cost(each.epochs * costs.estimate_epoch_cost(each), costs.estimate_memory(each))
            for each in (replace(recipe, batch_size=None), batched)
        )
        reason = planner.get_mini_batch_reason(
            self.options, inputs.device, self._group.size, full_cost, batched_cost
        )
        if reason is None and not is_forced:
            return False, planner.format_full_batch_note(full_cost.memory)
        size = f"{min(batched.batch_size or 0, len(self.train)):,} nodes"
        reason = reason or "since the device ran out of memory"
        return True, planner.format_mini_batch_note(size, batched.fanout, reason)

    def list_first_learners(self, has_validation: bool) -> list[NodeLearner]:
        """Return the named recipe, the default one, or the first run of each candidate."""
        name = self.options.recipe
        if name == "features" and self.dataset.inputs.encoded is None:
            raise InputError('`recipe="features"` needs node columns or `features`.')
        if name != "auto" or not has_validation:
            recipe = (
                candidates.select_default_recipe(self.dataset, self.train)
                if name == "auto"
                else candidates.adapt_recipe(RECIPES[name], self.dataset, self.train)
            )
            return [self._build_checked_learner(self.apply_overrides(self.adapt_to_mode(recipe)))]
        *recipes, last = self._group.broadcast_object(self._list_affordable_candidates())
        fraction = _FIRST_ROUND_FRACTION / (len(recipes) + 1)
        if len(recipes) == 1:
            fraction = 1 - _LAST_CANDIDATE_FRACTION
        learners = [self.build_learner(recipe, fraction) for recipe in recipes]
        return [*learners, self.build_learner(last, _LAST_CANDIDATE_FRACTION)]

    def list_baseline_learners(self, has_validation: bool) -> list[NodeLearner]:
        """Return the runs of the ``features`` recipe that the baseline's budget pays for."""
        recipe = candidates.adapt_recipe(RECIPES["features"], self.dataset, self.train)
        learner = self.build_learner(self.adapt_to_mode(recipe), _BASELINE_FRACTION)
        cost = self.costs.estimate_epoch_cost(learner.recipe) * learner.recipe.epochs
        count = max(int(_BASELINE_FRACTION * self.budget / cost), 1)
        return [learner] * min(count, _MAX_BASELINE_NETWORKS if has_validation else 1)

    def build_learner(self, candidate: Recipe, fraction: float) -> NodeLearner:
        """Return a run of ``candidate`` that takes at most ``fraction`` of the budget."""
        return self._build_checked_learner(self.limit_epochs(candidate, fraction), candidate)

    def limit_epochs(self, recipe: Recipe, fraction: float) -> Recipe:
        """Return ``recipe`` with the overrides, and the epochs that ``fraction`` pays for."""
        overridden = self.apply_overrides(recipe)
        work = fraction * self.budget - self.costs.estimate_overhead(overridden)
        affordable = int(work / self.costs.estimate_epoch_cost(overridden))
        epochs = min(recipe.epochs, max(affordable, self.get_min_epochs(recipe)))
        return self.apply_overrides(replace(recipe, epochs=epochs))

    def get_min_epochs(self, recipe: Recipe) -> int:
        return min(_MIN_EPOCHS, math.ceil(_MIN_STEPS / recipe.count_steps(len(self.train))))

    def apply_overrides(self, recipe: Recipe) -> Recipe:
        return replace(recipe, **self.options.get_overrides())

    def adapt_to_mode(self, recipe: Recipe) -> Recipe:
        """Return ``recipe`` for the dataset's batch mode, identical on all ranks."""
        if not self.dataset.inputs.is_batched:
            return recipe
        return self._group.broadcast_object(self._convert_to_batches(recipe))

    def _build_checked_learner(
        self, recipe: Recipe, candidate: Recipe | None = None
    ) -> NodeLearner:
        check_memory(
            self.costs.estimate_memory(recipe),
            f"Training {recipe.layers} layers of width {recipe.hidden:,} for "
            f"{self.dataset.objective.outputs:,} outputs on {len(self.dataset):,} nodes",
            "Lower `hidden` or `layers`, give a small `batch_size` above 0, or keep a part of the "
            "graph with `where`.",
        )
        return NodeLearner(recipe, candidate)

    def _list_affordable_candidates(self) -> list[Recipe]:
        """The first and the last candidate always stay. The first loses layers if it must."""
        is_quick, is_batched = self.options.effort == "quick", self.dataset.inputs.is_batched
        recipes = candidates.list_candidates(self.dataset, self.train, is_quick)
        first, *others, last = map(self.adapt_to_mode, recipes)

        def is_affordable(recipe: Recipe, fraction: float = _FIRST_ROUND_FRACTION / 2) -> bool:
            recipe = self.apply_overrides(recipe)
            shortest = replace(recipe, epochs=max(self.get_min_epochs(recipe), recipe.epochs // 2))
            if is_batched and self.costs.estimate_run_cost(shortest) > fraction * self.budget:
                return False
            return self.costs.fits_recipe(recipe)

        while first.layers > 2 and not is_affordable(first, _FIRST_ROUND_FRACTION):
            first = replace(first, layers=first.layers - 1)
        if is_batched and not is_affordable(first):
            return [first, last]
        return [first, *filter(is_affordable, others), last]

    def _convert_to_batches(self, recipe: Recipe) -> Recipe:
        options, inputs, rank_count = self.options, self.dataset.inputs, self._group.size
        if recipe.name != PAPER.name and not self.costs.affords_structural_features():
            counts = recipe.degrees or (recipe.spectral and inputs.encoded is None)
            recipe = replace(
                recipe, degrees=False, degree_bins=False, spectral=False, counts=counts
            )
        recipe = replace(recipe, fanout=parse_fanout(options.fanout) or _DEFAULT_FANOUT)
        size = int(options.batch_size or planner.DEFAULT_BATCH_SIZE * rank_count)
        while not options.batch_size and size > _MIN_BATCH_SIZE:
            shard = replace(self.apply_overrides(recipe), batch_size=size // rank_count + 1)
            if planner.fits_in_memory(2 * self.costs.estimate_memory(shard), inputs.device):
                break
            size //= 2
        recipe = replace(recipe, batch_size=size)
        if recipe.name == PAPER.name:
            return recipe
        return planner.scale_schedule_to_batches(recipe, recipe.count_steps(len(self.train)))


@dataclass(frozen=True, kw_only=True)
class SearchPolicy(EnsemblePolicy):
    """After the first round, adds missing candidates, then reruns those with the most weight."""

    planner: NodePlanner

    def propose_learners(self, state: TrialState) -> Iterator[NodeLearner]:
        for select_recipe, fraction in (
            (self._select_structural_recipe, _STRUCTURAL_FRACTION),
            (self._select_reserve_recipe, _RESERVE_FRACTION),
        ):
            recipe = state.context.process_group.broadcast_object(select_recipe(state))
            if recipe is not None:
                yield self.planner.build_learner(recipe, fraction)
        while len(state.trials) < _MAX_NETWORKS[self.planner.options.effort]:
            if (learner := self._select_rerun(state)) is None:
                return
            yield learner

    def select_members(self, state: TrialState, weights: Sequence[float]) -> list[int]:
        """The reserve network is kept, and refitted, even at weight 0."""
        names = [recipe.name for recipe in _list_recipes(state)]
        reserve = [names.index(RESERVE.name)] if RESERVE.name in names else []
        return sorted({*super().select_members(state, weights), *reserve})

    def _select_structural_recipe(self, state: TrialState) -> Recipe | None:
        """Add the spectral embedding if label propagation beats networks that lack it.

        With weak features and few labels a network memorizes its training nodes, however clearly
        the communities follow the classes.
        """
        planner, dataset, split = self.planner, self.planner.dataset, state.split
        if dataset.has_remote_targets or any(recipe.spectral for recipe in _list_recipes(state)):
            return None
        if not planner.costs.affords_structural_features():
            return None
        recipe = planner.adapt_to_mode(candidates.select_structural_recipe(dataset, split.train))
        if not planner.costs.fits_recipe(planner.apply_overrides(recipe)):
            return None
        estimates = BRIEF_PROPAGATION.fit_predictor(
            dataset, split, state.context
        ).validation_outputs
        score, *network_scores = (
            compute_score(dataset.objective, each, split.validation.y)
            for each in (estimates, *(trial.estimates for trial in state.trials))
        )
        return recipe if score > max(network_scores) else None

    def _select_reserve_recipe(self, state: TrialState) -> Recipe | None:
        """Add a plain GCN if the ensemble reads inputs that another graph may lack or distort."""
        planner, weights = self.planner, state.compute_weights()
        if planner.dataset.inputs.encoded is None or not any(
            weight and (recipe.labels or recipe.degrees or recipe.spectral)
            for recipe, weight in zip(_list_recipes(state), weights, strict=True)
        ):
            return None
        recipe = planner.adapt_to_mode(RESERVE)
        shortest = replace(planner.apply_overrides(recipe), epochs=planner.get_min_epochs(recipe))
        is_cheap = planner.costs.estimate_run_cost(shortest) <= _RESERVE_FRACTION * planner.budget
        return recipe if is_cheap and planner.costs.fits_recipe(shortest) else None

    def _select_rerun(self, state: TrialState) -> NodeLearner | None:
        """Return a new seed of the candidate with the most weight per run, if the budget allows."""
        planner, learners = self.planner, _list_learners(state)
        keys = [id(learner.candidate) for learner in learners]
        families = np.array([keys.index(key) for key in keys])
        counts = np.bincount(families).clip(min=1)
        family = (np.bincount(families, state.compute_weights()) / counts).argmax()
        latest = np.flatnonzero(families == family)[-1]
        candidate, history = learners[latest].candidate, state.trials[latest].history
        assert candidate is not None
        assert history is not None
        epochs = previous_epochs = learners[latest].recipe.epochs
        if history.best_epoch > 0.75 * previous_epochs:  # It was still improving near its end.
            epochs = 2 * min(previous_epochs, candidate.epochs)
        remaining = 1 - state.spent_work / planner.budget
        recipe = planner.limit_epochs(replace(candidate, epochs=epochs), remaining)
        min_cost = planner.costs.estimate_run_cost(replace(recipe, epochs=previous_epochs))
        if recipe.epochs < previous_epochs or min_cost > remaining * planner.budget:
            return None
        return NodeLearner(recipe, candidate)


@dataclass(frozen=True, kw_only=True)
class BaselinePolicy(EnsemblePolicy):
    """Gives the baseline's networks seeds that the fit's ``trial_count`` trials did not use."""

    trial_count: int

    def derive_seed(self, seed: int, trial_index: int) -> int:
        return super().derive_seed(seed, self.trial_count + trial_index)


def _list_learners(state: TrialState) -> list[NodeLearner]:
    return [trial.learner for trial in state.trials if isinstance(trial.learner, NodeLearner)]


def _list_recipes(state: TrialState) -> list[Recipe]:
    return [learner.recipe for learner in _list_learners(state)]
