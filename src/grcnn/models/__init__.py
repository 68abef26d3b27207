"""Network definitions, the model registry and checkpoints."""
