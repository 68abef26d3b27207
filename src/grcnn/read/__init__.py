"""Text recognition: print, handwriting, pen strokes, cheques and forms."""
