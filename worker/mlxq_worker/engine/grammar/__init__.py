"""Compiles a job's constraint, and applies it token by token. Start reading at compiler.py."""
