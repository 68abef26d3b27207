"""Named fields of a page, found by a box, a label or a grammar."""
