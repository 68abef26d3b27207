"""Recognizers, which turn a batch of inputs into candidates by running a network and a decoder."""
