"""What every kind of task is given: its assignment, its store, its scratch folder, `ctx` and a way to fail."""
