"""Text line detection: rotated quadrilaterals with a reading direction."""
