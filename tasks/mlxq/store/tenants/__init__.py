"""What the store does for tenants: their turns, keys and usage, and the steps of an erasure."""
