"""Numba loops over plain arrays. They check no bounds: `Graph` validates every index once."""
