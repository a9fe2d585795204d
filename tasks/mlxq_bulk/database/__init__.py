"""A run's database. docs/architecture.md describes its tables."""
