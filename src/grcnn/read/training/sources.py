"""Reads a recognizer's `data` and `validate_on`: labeled images, and optionally a generator."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from grcnn.datasets.samples import UNSPLIT, Samples
from grcnn.datasets.sources import PUBLIC_DATASETS, get_source_name, list_sources
from grcnn.datasets.splits import DataSplits
from grcnn.datasets.task_inference import is_generator_source
from grcnn.datasets.text_layouts import read_text_source
from grcnn.engine.planner import RunPlanner
from grcnn.errors import InputError, UsageError
from grcnn.read.generator.factory import Generator, create_generator, generate_samples
from grcnn.read.training.recipes import ReadRecipe
from grcnn.utils.logging import logger

_VALIDATION_LINES, _VALIDATION_PAGES = 500, 100
_FIRST_VALIDATION_SEED = 1 << 62  # training draws its seeds below this
_GENERATOR_PATHS = ("fonts", "word_lists", "backgrounds", "hands", "cheque_ink")


class TrainingData(NamedTuple):
    splits: DataSplits
    generator: Generator | None


def read_data(data: Any, planner: RunPlanner[ReadRecipe]) -> TrainingData:
    recipe, resumed = planner.recipe, planner.resumed
    sources, generator, pen = {}, None, recipe.generator.draw == "strokes"
    for number, source in enumerate(list_sources(data), 1):
        if is_generator_source(source):
            generator = create_generator(recipe.generator)
            if resumed and not recipe.generator.word_lists and not set(generator.alphabet) <= set(resumed.labels):
                alphabet = "".join(sorted(set(generator.alphabet) & set(resumed.labels)))  # an earlier default
                generator = create_generator(msgspec.structs.replace(recipe.generator, alphabet=alphabet))
        else:
            sources[get_source_name(source, number)] = read_text_source(source, pen=pen)
    if not generator and not any(splits.get("train") or splits.get(UNSPLIT) for splits in sources.values()):
        raise InputError(f"{', '.join(sources)}: found no training split; give one of its label lists as `data`")
    fraction = 0 if recipe.validate_on and recipe.validation is None else recipe.validation
    extra = sum((part for path in recipe.validate_on for part in _read_validation_splits(path, pen)), Samples())
    data_splits = planner.split_sources(sources, fraction, extra_validation=extra)
    val = data_splits.splits["val"]
    # With `validation=0`, generated images must not select the epoch of a run on real ones.
    if generator and not val and not (recipe.validation == 0 and data_splits.splits["train"]):
        count = _VALIDATION_PAGES if recipe.generator.draw == "cheques" else _VALIDATION_LINES
        logger.info(f"Validating on {count} generated images; `validate_on=PATH` takes real ones.")
        val = generate_samples(generator, range(_FIRST_VALIDATION_SEED, _FIRST_VALIDATION_SEED + count))
    return TrainingData(replace(data_splits, splits=data_splits.splits | {"val": val}), generator)


def _read_validation_splits(path: str, pen: bool) -> list[Samples]:
    splits = read_text_source(path, pen=pen)
    if set(splits) == {"test"}:
        raise UsageError(f"{path}: is a test split, which must not select the model; set validate_on to other images")
    return [splits["val"]] if "val" in splits else [part for name, part in splits.items() if name != "test"]


def resolve_recipe_paths(recipe: ReadRecipe) -> ReadRecipe:
    """Make the paths absolute, so that the run can be resumed from another directory."""

    def resolve_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            path
            if path in PUBLIC_DATASETS and not Path(path).exists()
            else os.fspath(Path(path).expanduser().absolute())
            for path in paths
        )

    paths = {name: resolve_paths(getattr(recipe.generator, name)) for name in _GENERATOR_PATHS}
    generator = msgspec.structs.replace(recipe.generator, **paths)
    return msgspec.structs.replace(recipe, generator=generator, validate_on=resolve_paths(recipe.validate_on))
