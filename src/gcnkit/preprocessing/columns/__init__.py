"""Encoding of table columns and feature matrices as the one matrix that a model reads."""

from gcnkit.preprocessing.columns.base import concatenate_features
from gcnkit.preprocessing.columns.encoder import (
    FeatureEncoder,
    apply_column_options,
    fit_without_labels,
)

__all__ = ["FeatureEncoder", "apply_column_options", "concatenate_features", "fit_without_labels"]
