"""Ensemble members and baselines."""
