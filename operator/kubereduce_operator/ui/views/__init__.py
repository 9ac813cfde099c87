"""Turns a job into what the templates show. No view grows with the number of tasks."""
