"""The map, reduce and sample tasks: calling the job's functions, and explaining it when they fail."""
