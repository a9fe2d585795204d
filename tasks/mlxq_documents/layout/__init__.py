"""Puts a page's pieces of text in reading order, from where they stand.

A PDF may draw its text in any order, and OCR finds each cell of a table by itself. Pieces at one
height make a line, so a table keeps its rows. Columns of prose are read one after the other.
"""
