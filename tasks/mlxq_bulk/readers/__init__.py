"""Reads a run's input as rows. opening.py chooses the source that suits it."""
