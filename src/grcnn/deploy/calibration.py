"""Splits the user's data into images for INT8 calibration and samples for measuring the result."""

from typing import Any, NamedTuple, cast

import numpy as np

from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.fingerprints import compute_digests
from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.sources import is_path, list_sources, read_source
from grcnn.datasets.task_inference import is_generator_source
from grcnn.datasets.text_layouts import read_text_source
from grcnn.errors import InputError, UsageError
from grcnn.io.annotations.boxes import AnnotatedImage
from grcnn.io.images import ImageSource
from grcnn.io.inputs import iter_inputs
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.factory import create_generator, generate_samples
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.logging import logger

_CALIBRATION_PIXELS, _MAX_CALIBRATION_COUNT, _SUFFICIENT_COUNT, _MIN_COUNT = 1 << 24, 2000, 64, 16
_MAX_EVALUATION_COUNT = 10_000
_UNLABELLED = "unlabelled"


class CalibrationData(NamedTuple):
    calibration: list[ImageSource]
    evaluation: Samples  # labelled, and disjoint from `calibration`; may be empty


def select_calibration_data(config: ModelConfig, network_config: Any, data: Any) -> CalibrationData:
    """Both parts prefer held-out splits, as a model is overconfident on its training images."""
    height, width = cast(Preprocessing, config.preprocessing).size
    max_count = min(_MAX_CALIBRATION_COUNT, max(_SUFFICIENT_COUNT, _CALIBRATION_PIXELS // (height * width)))
    sources = [
        _generate_splits(config, network_config, 2 * max_count)
        if config.task == TaskName.READ and is_generator_source(source)
        else source
        for source in list_sources(data)
    ]
    parts = _read_splits(config, sources)
    evaluation_split = next((name for name in parts if name != _UNLABELLED), "")
    evaluation = parts.pop(evaluation_split, Samples())
    others = [part.images for part in parts.values()]
    if sum(map(len, others)) < _MIN_COUNT or (evaluation_split == "val" and len(evaluation) >= 2 * _SUFFICIENT_COUNT):
        count = min(max_count, max(_MIN_COUNT, len(evaluation) // 2))
        others.insert(0, evaluation.images[:count])
        evaluation = evaluation.select(range(count, len(evaluation)))
    calibration = others[0] if len(others[0]) >= _SUFFICIENT_COUNT else [image for part in others for image in part]
    if len(calibration) < _MIN_COUNT:
        raise UsageError(
            f"`int8=True` needs at least {_MIN_COUNT} images in `data` for calibration, got {len(calibration)}"
        )
    return CalibrationData(
        _strip_annotations(calibration[:max_count]),
        evaluation.select(range(min(len(evaluation), _MAX_EVALUATION_COUNT))),
    )


def sample_images(config: ModelConfig, data: Any, max_count: int) -> list[ImageSource]:
    """Return up to `max_count` inputs for the model, in a fixed random order."""
    return _strip_annotations(sum(_read_splits(config, list_sources(data)).values(), Samples()).images[:max_count])


def _generate_splits(config: ModelConfig, network_config: Any, count: int) -> Splits:
    try:
        generator = create_generator(
            GeneratorSettings(draw=network_config.generator_mode, alphabet="".join(config.labels))
        )
    except UsageError as error:
        raise UsageError(f"generated: is not available for this model ({error}); give images as `data`") from error
    return {"val": generate_samples(generator, range(count))}


def _read_splits(config: ModelConfig, sources: list[Any]) -> Splits:
    """Return the nonempty splits, each shuffled. Samples that training held out count as val."""
    parts = {name: Samples() for name in ("test", "val", "train", _UNLABELLED)}
    held_out = {digest for digests in config.held_out for digest in digests}
    for source in sources:
        splits = _read_source(config, source)
        rest = splits.get("train") or splits.get(UNSPLIT) or Samples()
        if held_out and not splits.get("val"):
            is_held_out = np.array([digest in held_out for digest in compute_digests(rest)], bool)
            splits["val"], rest = (rest.select(np.flatnonzero(side).tolist()) for side in (is_held_out, ~is_held_out))
        for name in parts:
            parts[name] += rest if name == "train" else splits.get(name, Samples())
    if not any(parts.values()):
        raise InputError("`data` holds no images; give a directory or a label list that does")
    rng = np.random.default_rng(0)
    return {name: part.select(rng.permutation(len(part)).tolist()) for name, part in parts.items() if part}


def _read_source(config: ModelConfig, source: Any) -> Splits:
    try:
        if config.task == TaskName.READ:
            return read_text_source(source, pen=config.takes_strokes)
        return read_box_source(source) if config.task == TaskName.DETECT else read_source(source)
    except InputError as error:
        images = list(iter_inputs(source, pen=config.takes_strokes)) if is_path(source) else []
        if len(images) < 2:  # a single entry may be the placeholder of an unreadable path
            raise
        logger.info(f"Using the images without labels, as they are not a data set ({error}).")
        return {_UNLABELLED: Samples(images, [""] * len(images))}


def _strip_annotations(images: list[ImageSource]) -> list[ImageSource]:
    return [image.image if isinstance(image, AnnotatedImage) else image for image in images]
