"""Reads PDFs with PDFium. Start reading at document.py."""
