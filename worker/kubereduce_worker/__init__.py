"""Touches data: plans a job, runs its tasks and publishes its output."""
