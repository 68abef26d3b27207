"""Text detection, as a task of the trainer."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from grcnn.datasets.samples import Samples, Splits
from grcnn.detect_text.augment import augment_batch
from grcnn.detect_text.dataset import TextDetectionDataset, load_annotated_image
from grcnn.detect_text.losses import compute_losses
from grcnn.detect_text.metrics import MatchCounts, count_matches, summarize_matches
from grcnn.detect_text.plots import draw_lines
from grcnn.detect_text.predictor import TextDetector
from grcnn.detect_text.recipes import TextDetectionRecipe
from grcnn.engine.evaluation import predict_split
from grcnn.engine.task import Batch, Forward, Metrics
from grcnn.engine.train_step import TrainStep
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.drawing import save_image
from grcnn.utils.logging import logger

_PREVIEW_COUNT = 2


class TextDetectionTask:
    train_step_type = TrainStep

    def __init__(self, config: ModelConfig, recipe: TextDetectionRecipe, splits: Splits) -> None:
        self.config, self.recipe, self.splits = config, recipe, splits
        self.preprocessing = cast(Preprocessing, config.preprocessing)
        self.samples = TextDetectionDataset(splits["train"], recipe.crop_size, math.prod(self.preprocessing.size))
        # In units of training crops, for the trainer's time estimate.
        image_count = 2 * len(splits["val"]) + len(splits["test"]) + _PREVIEW_COUNT
        self.final_sample_count = image_count * max(math.prod(self.preprocessing.size) // recipe.crop_size**2, 1)
        self.state: dict[str, Any] = {}

    def before_step(self, progress: float, get_runner: Callable[[], TorchRunner]) -> None:
        """This task adapts nothing during training."""

    def compute_loss(self, network: Forward, batch: Batch, epoch: int, indices: np.ndarray) -> Tensor:
        images, line_indices, polygons = batch
        mean, std = (
            torch.tensor(values, device=images.device)[:, None, None]
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        full_precision = torch.autocast(images.device.type, enabled=False)
        with full_precision:
            crops = augment_batch(
                images.permute(0, 2, 3, 1),
                line_indices,
                polygons,
                self.recipe.crop_size,
                self.recipe.quarter_turn_probability,
            )
        output = network((crops.images - mean) / std)
        with full_precision:
            return torch.stack(list(compute_losses(output, crops).values())).sum()

    def validate(self, get_runner: Callable[[], TorchRunner]) -> Metrics:
        return {"val_f1": self._score_split(get_runner(), "val")["f1"]} if self.splits["val"] else {}

    def evaluate_final(self, runner: TorchRunner, plots: Path | None) -> Metrics:
        metrics: Metrics = {}
        for name in filter(self.splits.get, ("val", "test")):
            scores = self._score_split(runner, name)
            metrics |= {f"{name}_{key}": value for key, value in scores.items()}
            logger.info(
                f"{name}: F1 {scores['f1']:.3f}, precision {scores['precision']:.3f}, recall {scores['recall']:.3f}"
            )
        if plots:
            detector = TextDetector(self.config, runner.snapshot, runner)
            samples: Samples = self.splits["val"] or self.splits["test"] or self.splits["train"]
            for number, source in enumerate(samples.images[:_PREVIEW_COUNT], 1):
                image: Image.Image = source.decode()
                polygons = detector.detect_lines(np.asarray(image)).polygons
                save_image(draw_lines(image, polygons), plots / f"example-{number}.png")
        return metrics

    def _score_split(self, runner: TorchRunner, name: str) -> Metrics:
        detector, samples = TextDetector(self.config, runner.snapshot, runner), self.splits[name]

        def score_image(index: int) -> MatchCounts:
            image, polygons, ignored = load_annotated_image(samples.images[index], samples.labels[index])
            return count_matches(detector.detect_lines(image).polygons, polygons, ignored)

        return summarize_matches(predict_split(name, len(samples), lambda indices: list(map(score_image, indices)))[1])
