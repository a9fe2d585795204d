"""Runs the rows that lack an answer. Start reading at run.py."""
