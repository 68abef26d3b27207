"""Page OCR: text detection, line recognition, reading order, field extraction and output formats."""
