"""Keeps a run's output up to date with its database, and never writes over a person's work."""
