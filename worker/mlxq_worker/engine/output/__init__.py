"""Turns generated tokens into an answer. Start reading at generation.py."""
