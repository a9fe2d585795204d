"""Reads mail: its headers and body as the first page, and then each attachment's pages."""
