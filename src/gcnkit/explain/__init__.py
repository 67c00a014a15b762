"""Attributions of one node's prediction to its neighbors, known labels and inputs."""
