"""Logging, settings, atomic writes, plotting and JIT compilation."""
