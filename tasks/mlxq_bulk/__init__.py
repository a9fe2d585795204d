"""Bulk runs, which turn rows into answers. Start reading at running/run.py."""
