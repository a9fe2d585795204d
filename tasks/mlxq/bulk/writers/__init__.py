"""A module for each kind of table. table.py gives them their rows."""
