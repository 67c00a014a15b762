import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from gcnkit.graph import Table
from gcnkit.preprocessing.columns import FeatureEncoder


@pytest.fixture(scope="session")
def make_table():
    """A factory of tables from a feature matrix and columns."""

    def build_table(features=None, **columns):
        frame = pl.DataFrame(columns)
        row_count = len(frame) if features is None else features.shape[0]
        return Table(pl.Series("id", [f"n{row}" for row in range(row_count)]), frame, features)

    return build_table


@pytest.fixture(scope="session")
def encode_column(make_table):
    """A function that fits on a column ``x``, and returns the encoder and dense features."""

    def fit_and_transform(cells, new_cells=None):
        encoder = FeatureEncoder.fit(make_table(x=cells))
        features = encoder.transform(make_table(x=cells if new_cells is None else new_cells))
        assert features.dtype == np.float32
        assert features.shape[1] == encoder.width == len(encoder.feature_names)
        return encoder, features.toarray() if sp.issparse(features) else features

    return fit_and_transform
