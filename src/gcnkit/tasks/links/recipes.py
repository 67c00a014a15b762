"""The link networks' sizes and schedules, and how many training links they mask."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gcnkit.training.recipe import Recipe

# A mask covers at most one of this many parts of the training links.
MASK_PART_COUNT = 3
_MAX_MASKED_LINKS = 1 << 15
_LINKS_PER_EPOCH = 1 << 12
# A small graph gets many masks, or the network would memorize its few training pairs.
_LINKS_IN_ALL_MASKS = 400_000


class MaskSizes(NamedTuple):
    mask_count: int
    links_per_mask: int
    links_per_epoch: int


@dataclass(frozen=True, kw_only=True)
class LinkRecipe(Recipe):
    """A link network and its training. ``batch_size`` counts links.

    Attributes:
        network: ``autoencoder`` for ``GraphAutoEncoder``, or ``pair`` for ``PairNetwork``.
        pair_feature_dropout: As in ``PairNetwork``.
        sketch_width: The width of ``compute_sketches``. 0 leaves the sketches out.
        max_mask_count: The maximum number of copies of the graph, each with other links masked.
    """

    pair_feature_dropout: float = 0.0
    sketch_width: int = 128
    max_mask_count: int = 72

    @property
    def is_autoencoder(self) -> bool:
        return self.network == "autoencoder"

    @property
    def masks_links(self) -> bool:
        """Whether the links of a step are removed from the graph that it reads."""
        return not self.is_autoencoder or bool(self.batch_size)

    def compute_mask_sizes(self, link_count: int) -> MaskSizes:
        """Return the sizes for ``link_count`` training links."""
        count = max(_LINKS_IN_ALL_MASKS // max(link_count, 1), MASK_PART_COUNT)
        count = min(count, self.max_mask_count)
        size, batch_size = max(link_count // MASK_PART_COUNT, 1), self.batch_size or 0
        if self.is_autoencoder:  # It may have weights for each node, which need all its links.
            return MaskSizes(count, size, min(size, max(_MAX_MASKED_LINKS, batch_size)))
        size = min(size, max(_MAX_MASKED_LINKS * max(MASK_PART_COUNT // count, 1), batch_size))
        return MaskSizes(count, size, min(size, max(_LINKS_PER_EPOCH, batch_size)))


class LinkPlan(NamedTuple):
    """A recipe, and the number of its networks that are averaged."""

    recipe: LinkRecipe
    network_count: int


PAPER = LinkRecipe(
    name="paper", network="autoencoder", hidden=32, layers=2, validate_every=10, sketch_width=0
)
AUTO = LinkRecipe(
    name="auto",
    network="pair",
    hidden=128,
    layers=4,
    dropout=0.3,
    input_dropout=0.8,
    pair_feature_dropout=0.6,
    weight_decay=0.01,
    decay="decoupled",
    anneal=True,
    epochs=400,
    # Only at the end: a few hundred links would often select a half-trained network by chance.
    validate_every=2**31,
)
FEATURELESS = replace(
    AUTO,
    hidden=16,
    layers=2,
    input_dropout=0.0,
    pair_feature_dropout=0.0,
    epochs=300,
    validate_every=25,
)
