"""The options of link prediction."""

from dataclasses import dataclass
from typing import Literal, override

from gcnkit.options.base import Fanout, TrainingOptions, parse_fanout


@dataclass(kw_only=True, eq=False, repr=False)
class LinkOptions(TrainingOptions):
    """The options of link prediction.

    Attributes:
        recipe: Which network to train. paper is the graph auto-encoder of Kipf and Welling.
        top_k: The number of new links to recommend for each node.
        candidates: The number of candidates that each generator proposes for a node. By default
            it is chosen on the validation links. The number of nodes gives exact lists.
        two_sided: Whether the graph is bipartite, as with users and items. By default this is
            inferred from the edges.
        keep: Columns to use as features although they look like ids, labels or splits.
        val_size: The fraction of the links that is held out for validation.
        test_size: The fraction of the links that is held out for the test score.
        fanout: The number of neighbors that a mini-batch samples at each hop, nearest first, such
            as 10,5. -1 takes all. It or `batch_size`, the links in a step, selects mini-batches.
    """

    recipe: Literal["auto", "paper"] = "auto"
    top_k: int = 10
    candidates: int | None = None
    two_sided: bool | None = None
    keep: tuple[str, ...] = ()
    val_size: float = 0.05
    test_size: float = 0.1
    fanout: Fanout = None

    @override
    def validate_options(self) -> None:
        super().validate_options()
        parse_fanout(self.fanout)
        if self.recipe == "paper":
            self._reject_options('to `recipe="paper"`, which trains one network', "effort")
        if self.patience and not self.val_size:
            reason = "with `val_size=0`, which leaves nothing to validate on"
            self._reject_options(reason, "patience")
