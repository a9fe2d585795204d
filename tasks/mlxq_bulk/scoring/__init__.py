"""Trying a prompt on some rows, scoring answers, and comparing two runs."""
