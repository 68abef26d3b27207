"""Architecture settings as plain structs. Imports no torch."""
