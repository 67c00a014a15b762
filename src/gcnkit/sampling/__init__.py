"""Blocks, neighbors, walks, negatives and top-k retrieval on CSR arrays."""
