"""Reads the sheets and cells of a workbook in any format."""
