"""Data set layouts, splits and provenance. Imports no torch at module level."""
