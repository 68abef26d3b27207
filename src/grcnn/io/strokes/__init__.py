"""Pen strokes and their file formats."""
