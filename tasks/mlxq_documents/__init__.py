"""Turns documents into text. Only `conversions`, `kinds`, `pages` and `workbooks` run in the
caller's process. The others run in the converter's, where a parser can hang or crash harmlessly.
"""
