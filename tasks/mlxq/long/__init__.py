"""Runs a text that is too long for one job as parts, and merges their answers."""
