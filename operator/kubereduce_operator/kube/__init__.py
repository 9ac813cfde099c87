"""The boundary to the Kubernetes API: requests, watches, the Lease and Events."""
