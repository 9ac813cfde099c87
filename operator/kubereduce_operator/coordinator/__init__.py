"""The HTTP endpoint that workers talk to."""
