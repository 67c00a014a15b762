"""Labels, splitters, column encoders and tokens."""
