"""Conversion of table cells to numbers and dates."""
