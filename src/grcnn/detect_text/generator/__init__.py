"""Synthetic pages and street scenes, annotated with text line quadrilaterals."""
