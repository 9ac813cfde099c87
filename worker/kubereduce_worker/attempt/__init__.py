"""What every kind of task is given: its assignment, its store, its scratch folder and a way to fail."""
