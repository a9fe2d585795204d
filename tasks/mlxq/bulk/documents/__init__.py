"""Turns documents into text. Only `folder`, `conversions`, `kinds` and `pages` run in the caller's
process. The other modules run in the converter's, where a parser can hang or crash harmlessly.
"""
