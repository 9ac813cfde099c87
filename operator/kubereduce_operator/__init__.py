"""Decides what runs where. Never touches storage, Secrets or user code."""
