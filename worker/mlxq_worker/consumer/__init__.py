"""Delivers jobs from Redis to their handlers, and stores each ending once. Start at worker.py."""
