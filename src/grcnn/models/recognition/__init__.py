"""The text recognition networks. Label 0 is CTC's blank, or ASTER's start and end token; the alphabet follows."""
