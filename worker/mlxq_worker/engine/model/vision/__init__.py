"""Images. mlx-vlm's tower turns each into embeddings, which mlx-lm's model then reads."""
