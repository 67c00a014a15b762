"""Fitted network inputs: scaling, bins, degree features, spectral embeddings, pair features."""
