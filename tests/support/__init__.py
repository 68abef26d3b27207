"""Test data factories, reference implementations and fuzzers."""
