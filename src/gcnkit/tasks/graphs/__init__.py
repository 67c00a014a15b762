"""Classification and regression of whole graphs and molecules."""
