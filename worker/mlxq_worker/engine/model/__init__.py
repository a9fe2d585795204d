"""Loads an mlx-lm model and runs its forward pass. Start reading at loading.py."""
