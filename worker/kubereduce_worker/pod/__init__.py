"""A worker in a pod: its entry point, and its HTTP link to the coordinator."""
