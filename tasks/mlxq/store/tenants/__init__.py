"""What the store does for tenants: their turns, keys and usage, and erasing their jobs."""
