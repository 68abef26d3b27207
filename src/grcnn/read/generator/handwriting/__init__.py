"""Generated handwriting with its labels: images of lines, pen strokes and whole cheques."""
