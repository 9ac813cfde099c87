"""The CustomResourceDefinition and the field reference, both generated from the pydantic models."""
