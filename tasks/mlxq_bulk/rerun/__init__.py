"""Running an extraction again: updates, redone rows and corrections. Start at run.py."""
