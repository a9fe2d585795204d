"""Bulk runs, which read a file of rows and write a file of answers. Start reading at run.py."""
