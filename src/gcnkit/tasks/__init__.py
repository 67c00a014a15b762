"""One package per task: its options, recipes and `Task`."""
