"""Writes the weighted mean of checkpoints, with the first one's config.

python scripts/average_weights.py OUTPUT_DIRECTORY RUN=WEIGHT RUN=WEIGHT...
"""

import sys
from pathlib import Path

from grcnn.models.checkpoint import read_weights, save_checkpoint
from grcnn.models.factory import read_model_config, resolve_checkpoint_directory

output_directory, *terms = sys.argv[1:]
runs, factors = zip(*(term.rsplit("=", 1) for term in terms), strict=True)
directories = list(map(resolve_checkpoint_directory, runs))
weights = list(map(read_weights, directories))
mean = {
    key: sum(float(factor) * tensors[key].float() for factor, tensors in zip(factors, weights, strict=True))
    for key, tensor in weights[0].items()
    if tensor.is_floating_point()
}
save_checkpoint(Path(output_directory), read_model_config(directories[0]), weights[0] | mean)
