"""Tells how a sheet looks to its reader, which matters only where a workbook is a document."""
