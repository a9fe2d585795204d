"""Flower, with what it needs to show and control mlxq's jobs. Start at server.py."""
