"""All that knows Redis: its keys, what they hold, and how to wait for it. Start at store.py."""
