"""Locates handwriting on a page: the fields of a form, and a cheque's region proposals."""
