"""Document print for the word generator: running text, forms, receipts, plates, displays and handwriting."""
