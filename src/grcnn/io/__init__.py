"""Image, stroke and annotation formats. Imports no torch."""
