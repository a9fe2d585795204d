"""Holds the keys and values of running sequences and of shared prefixes."""
