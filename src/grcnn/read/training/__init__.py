"""Training of text recognizers: samples, losses, recipes and the task."""
