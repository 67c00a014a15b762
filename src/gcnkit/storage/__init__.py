"""Atomic writes, memory limits, chunked processing and memory-mapped arrays."""
