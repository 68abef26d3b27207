"""Copies a run's model into the package, in half precision: python scripts/ship.py RUN NAME"""

import sys

from grcnn.models import factory
from grcnn.models.checkpoint import are_all_finite, read_weights, save_checkpoint
from grcnn.models.registry import SHIPPED_DIRECTORY

run, name = sys.argv[1:]
directory = factory.resolve_checkpoint_directory(run)
halves = {
    key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in read_weights(directory).items()
}
if not are_all_finite(halves):
    sys.exit(f"{run}: some values are too large for half precision")
save_checkpoint(SHIPPED_DIRECTORY / name, factory.read_model_config(directory), halves)
print(f"Now measure it with `grcnn eval {name}` and write {SHIPPED_DIRECTORY / name / 'README.md'}")
