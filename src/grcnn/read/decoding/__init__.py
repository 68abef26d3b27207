"""From a network's output to ranked texts with confidences, under a grammar or a language model."""
