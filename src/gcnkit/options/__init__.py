"""Option dataclasses and their valid ranges."""
