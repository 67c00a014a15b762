"""Prepared graphs: read once, stored in a directory, and then opened through memory maps."""
