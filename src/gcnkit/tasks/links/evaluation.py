"""Evaluation on held-out links, and the choices that are made on the validation links."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final, override

import numpy as np
import scipy.sparse as sp

from gcnkit.backends.pair_operators import SortedGraph
from gcnkit.errors import emit_warning
from gcnkit.learners.link_heuristics import LinkHeuristic
from gcnkit.sampling.negatives import build_symmetric_matrix
from gcnkit.sampling.ranking import Ranking
from gcnkit.sampling.retrieval import Retriever
from gcnkit.tasks.links.predictor import score_pairs
from gcnkit.tasks.links.split import LabeledPairs, LinkSplit
from gcnkit.training.ensemble import Ensemble, EnsembleMember
from gcnkit.training.ensemble_fitting import EnsemblePolicy, Trial, TrialState
from gcnkit.training.learner import Learner, TrainingSplit
from gcnkit.training.metrics import compute_roc_auc
from gcnkit.training.ranking_metrics import compute_auc_interval, compute_recall, count_hits

_MAX_TEST_SOURCES, _MAX_VALIDATION_SOURCES = 2000, 1000
# With fewer validation links, a ROC AUC below 0.5 counts only if its interval is below 0.5 too.
_MIN_RELIABLE_LINKS = 20
# The candidates are doubled while they lose at least this many validation links, and this
# fraction of those that the top k could hold.
_MIN_LOST_LINKS, _MAX_LOST_FRACTION = 5, 0.05
_CANDIDATE_SCALES = (1, 2, 4, 8)
# No factor is tried that gives all nodes together more candidates per generator than this.
_MAX_TOTAL_CANDIDATES = 40_000_000
_FALLBACKS = LinkHeuristic("constant"), LinkHeuristic("adamic_adar"), LinkHeuristic("popularity")


@final
@dataclass(frozen=True, kw_only=True)
class LinkPolicy(EnsemblePolicy):
    """Averages the networks, unless they validate below chance: then a heuristic replaces them.

    The first network then stays as a member of weight 0, for ``transform``.
    """

    @override
    def propose_learners(self, state: TrialState) -> Iterator[Learner[Any]]:
        inputs, examples = state.dataset, state.split.validation
        inputs.cache.clear()  # Frees the masked graphs.
        if not examples.link_count:
            return

        def compute_score(*predictors: Any) -> float:
            ensemble = Ensemble(None, tuple(map(EnsembleMember, predictors)))
            logits = score_pairs(ensemble, inputs, state.context, examples.pairs)
            return compute_roc_auc(examples.is_link, logits)

        score = compute_score(*(trial.predictor for trial in state.trials))
        if examples.link_count < _MIN_RELIABLE_LINKS:
            score = compute_auc_interval(score, examples.link_count, examples.non_links.shape[1])[1]
        if score < 0.5:
            yield max(_FALLBACKS, key=compute_score)

    @override
    def compute_weights(self, trials: Sequence[Trial], split: TrainingSplit) -> np.ndarray:
        if isinstance(trials[-1].predictor, LinkHeuristic):
            return np.eye(len(trials))[-1]
        return super().compute_weights(trials, split)

    @override
    def select_members(self, state: TrialState, weights: Sequence[float]) -> list[int]:
        return sorted({0, *super().select_members(state, weights)})


class RankingProblem(NamedTuple):
    """The top-k lists of ``sources`` should contain ``relevant``, and never ``excluded``."""

    sources: np.ndarray
    relevant: sp.csr_array
    excluded: SortedGraph

    @classmethod
    def from_test_links(cls, split: LinkSplit, is_source: np.ndarray) -> RankingProblem:
        """Validation links are excluded too: they are true links, yet would count as errors."""
        known = np.hstack([split.train.links.pairs, split.val.links])
        excluded = SortedGraph(build_symmetric_matrix(known, len(is_source)))
        return cls.from_links(split.test, is_source, excluded, _MAX_TEST_SOURCES)

    @classmethod
    def from_links(
        cls, examples: LabeledPairs, is_source: np.ndarray, excluded: SortedGraph, max_sources: int
    ) -> RankingProblem:
        """Each link counts from both its endpoints, as far as ``is_source`` holds for them."""
        endpoints = np.unique(examples.links)
        sources = np.random.default_rng(0).permutation(endpoints[is_source[endpoints]])
        relevant = build_symmetric_matrix(examples.links, len(is_source))
        return cls(np.sort(sources[:max_sources]), relevant, excluded)

    def compute_metrics(self, ranking: Ranking, k: int) -> dict[str, float]:
        return {f"recall_at_{k}": compute_recall(ranking, self.relevant, self.sources)}


def choose_candidate_scale(
    retriever: Retriever, examples: LabeledPairs, is_source: np.ndarray, k: int
) -> int:
    """Return the factor on the default number of candidates that the validation links call for.

    A link is *lost* if it is not among its source's candidates, but scores above the k-th of them.
    An exhaustive search could add only such links. The result is the smallest factor whose lists
    contain nearly as many links as the best of those tried.
    """
    default_count = retriever.count_candidates(k)
    if not examples.link_count or default_count >= len(is_source):
        return 1
    problem = RankingProblem.from_links(
        examples, is_source, retriever.graph, _MAX_VALIDATION_SOURCES
    )
    rows, targets = problem.relevant[problem.sources].nonzero()
    links = np.stack([problem.sources[rows], targets]).astype(np.int32)
    scores, hit_counts = retriever.scorer.score_pairs(links), {}
    for scale in _CANDIDATE_SCALES:
        ranking = retriever.retrieve_top_k(problem.sources, k, scale * default_count)
        thresholds = np.full(len(is_source), -np.inf, np.float32)
        thresholds[ranking.pairs[0, ranking.ranks == k]] = ranking.scores[ranking.ranks == k]
        hit_counts[scale] = hit_count = count_hits(ranking, problem.relevant)
        shape = problem.relevant.shape
        link_keys, listed_keys = (np.ravel_multi_index(x, shape) for x in (links, ranking.pairs))
        is_listed = np.isin(link_keys, listed_keys)
        lost_count = np.count_nonzero((scores > thresholds[links[0]]) & ~is_listed)
        is_lossy = lost_count >= max(_MIN_LOST_LINKS, _MAX_LOST_FRACTION * (hit_count + lost_count))
        if not is_lossy or 2 * scale * default_count * len(is_source) > _MAX_TOTAL_CANDIDATES:
            break
    if is_lossy:
        emit_warning(
            f"With {scale * default_count} candidates per generator, the top {k} still miss "
            f"{lost_count} validation links that score high enough, and contain {hit_count}. The "
            "test recall includes this loss. A larger `candidates` reduces it, and takes longer."
        )
    best = max(hit_counts.values())
    required = best - max(_MIN_LOST_LINKS - 1, _MAX_LOST_FRACTION / 2 * best)
    return next(scale for scale, hit_count in hit_counts.items() if hit_count >= required)
