"""Talks to a cluster with the user's own kubeconfig and rights."""
