"""Reads a table that a person has saved, and stores its edits as decisions. Start at intake.py."""
