"""The protocol of fitted inputs."""

from typing import Protocol

from gcnkit.graph import Matrix
from gcnkit.sampling.receptive_field import Rows


class Transform[Data, State](Protocol):
    """Maps data to a float32 feature matrix, with state that is measured once, at ``fit``."""

    def fit_state(self, data: Data) -> State:
        """Measure the state on the training data. It is immutable, and saved in the model."""

    def transform_rows(self, data: Data, state: State, rows: Rows) -> Matrix:
        """Return the features of ``rows``, or of all rows for None. Never fits."""
