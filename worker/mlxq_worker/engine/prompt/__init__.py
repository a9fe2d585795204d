"""Turns a job's fields into prompt tokens. Start reading at template.py."""
