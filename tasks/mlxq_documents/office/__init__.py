"""Reads the files of word processors and of presentation programs, as their reader sees them."""
