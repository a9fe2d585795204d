"""The engine for embedding models. mlx-vlm has the models, and a step mixes many jobs' inputs."""
