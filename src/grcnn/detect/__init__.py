"""Object detection: data, recipes, losses, metrics and the predictor."""
