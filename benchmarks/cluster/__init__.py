"""Contenders that run on the test cluster, or against its MinIO."""
