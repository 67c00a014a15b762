"""The training loop, its tasks, the recipes and the choice among them."""
