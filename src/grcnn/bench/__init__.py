"""`grcnn bench`: the speed and memory of a model's variants, measured in one run."""
