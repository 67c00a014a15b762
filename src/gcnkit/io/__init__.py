"""Conversion between graphs and files or other libraries' objects."""
