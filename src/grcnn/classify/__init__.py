"""Image classification: data, recipes, losses, metrics and the predictor."""
