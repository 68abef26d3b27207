"""The detection task, as the trainer uses it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from grcnn.detect import flip_probe
from grcnn.detect.augment import CROWD, flip_batch, jitter_lighting
from grcnn.detect.dataset import DetectionDataset
from grcnn.detect.ground_truth import GroundTruth, encode_labels
from grcnn.detect.losses import BoxTargets, freeanchor_loss, refinedet_loss, retinanet_loss
from grcnn.detect.metrics import AveragePrecision
from grcnn.detect.plots import EXAMPLE_COUNT, draw_boxes, plot_examples, plot_precision_recall
from grcnn.detect.predictor import DetectionPredictor
from grcnn.detect.recipes import DetectRecipe
from grcnn.detect.results import Detections
from grcnn.engine.evaluation import predict_split
from grcnn.engine.flip_controller import FlipController
from grcnn.engine.task import Batch, Metrics
from grcnn.engine.train_step import Forward, TrainStep
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.logging import logger

_PROBE_FRACTIONS, _MIN_PROBE_INTERVAL = (0.05, 0.1, 0.17, 0.25, 0.35, 0.5), 50
_PREVIEW_COUNT = 50  # training images that are scored if there is no other split


class DetectTask:
    train_step_type = TrainStep

    def __init__(
        self,
        config: ModelConfig,
        network: DetectorConfig,
        recipe: DetectRecipe,
        splits: Mapping[str, list[GroundTruth]],
    ) -> None:
        self.config, self.network, self.recipe = config, network, recipe
        self.samples = DetectionDataset(
            splits["train"], config.labels, cast(Preprocessing, config.preprocessing), recipe
        )
        encode_labels([*splits["val"], *splits["test"]], config.labels)
        self.scored = {name: splits[name] for name in ("val", "test") if _have_targets(splits[name])}
        if not self.scored:
            preview = [item for item in splits["train"] if len(item.target_labels)]
            self.scored = {"train": preview[:: -(-len(preview) // _PREVIEW_COUNT)]}
        self.final_sample_count = sum(map(len, self.scored.values())) + len(self.scored.get("val", ()))
        modes = [recipe.mirror, recipe.mirror_vertically]
        self.flips = FlipController(sorted(self.samples.target_labels), modes, _PROBE_FRACTIONS, _MIN_PROBE_INTERVAL)
        self.state = self.flips.state

    def before_step(self, progress: float, get_runner: Callable[[], TorchRunner]) -> None:
        def probe_flips(axes: list[int]) -> dict[int, set[str]]:
            predictor = self._create_predictor(get_runner())
            return flip_probe.probe_flips(
                lambda samples: predictor([sample.image for sample in samples], min_confidence=0), self.samples, axes
            )

        self.flips.probe_if_due(progress, probe_flips)

    def compute_loss(self, network: Forward, batch: Batch, epoch: int, indices: np.ndarray) -> Tensor:
        inputs, boxes, labels = batch
        inputs, boxes = self._flip_batch(inputs, boxes, indices)
        outputs = network(jitter_lighting(inputs, self.recipe.lighting) if self.recipe.lighting else inputs)
        targets = [
            BoxTargets(xyxy[classes >= 0], classes[classes >= 0], xyxy[classes == CROWD])
            for xyxy, classes in zip(boxes, labels, strict=True)
        ]
        weights = self.network.box_coder_weights
        if self.network.detector == "retinanet":
            giou, quality = self.recipe.box_loss == "giou", self.recipe.class_loss == "quality"
            return retinanet_loss(outputs, targets, weights, giou=giou, quality=quality)
        return (freeanchor_loss if self.network.detector == "freeanchor" else refinedet_loss)(outputs, targets, weights)

    def validate(self, get_runner: Callable[[], TorchRunner]) -> Metrics:
        if "val" not in self.scored:
            return {}
        ground_truths, results = self._predict_split("val", get_runner())
        metrics = AveragePrecision(ground_truths, results, self.config.labels).compute_metrics()
        return {"val_ap": metrics["ap"] or 0.0, "val_ap50": metrics["ap50"] or 0.0}

    def evaluate_final(self, runner: TorchRunner, plots: Path | None) -> Metrics:
        metrics: Metrics = {}
        for name in self.scored:
            ground_truths, results = self._predict_split(name, runner)
            precision = AveragePrecision(ground_truths, results, self.config.labels)
            scores = {
                key: value for key, value in precision.compute_metrics().items() if isinstance(value, int | float)
            }
            metrics |= {f"{name}_{key}": value for key, value in scores.items()}
            logger.info(
                f"{name}: AP {scores.get('ap', 0):.3f} and AP50 {scores.get('ap50', 0):.3f}, on {len(results):,} images"
            )
        if plots:
            plot_precision_recall(precision.get_precision_curves(), name, plots / "precision.png")
            _plot_examples(ground_truths, results, plots / "examples.png")
        return metrics

    def _flip_batch(self, inputs: Tensor, boxes: Tensor, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """On each axis, flip half of the images that contain only flip-invariant classes."""
        for axis, is_enabled in enumerate(self.state["mirrors"]):
            if flippable := self.flips.get_flippable_labels(axis):
                allowed = [is_enabled or flippable >= set(self.samples.ground_truths[i].labels) for i in indices]
                inputs, boxes = flip_batch((torch.rand(len(inputs)) < 0.5) & torch.tensor(allowed), inputs, boxes, axis)
        return inputs, boxes

    def _create_predictor(self, runner: TorchRunner) -> DetectionPredictor:
        return DetectionPredictor(self.config, runner.snapshot, runner)

    def _predict_split(self, name: str, runner: TorchRunner) -> tuple[list[GroundTruth], list[Detections]]:
        predictor, ground_truths = self._create_predictor(runner), self.scored[name]
        indices, results = predict_split(
            name,
            len(ground_truths),
            lambda indices: predictor([ground_truths[index].source.image for index in indices], min_confidence=0),
        )
        return [ground_truths[index] for index in indices], results


def _have_targets(ground_truths: Sequence[GroundTruth]) -> bool:
    return any(len(item.target_labels) for item in ground_truths)


def _plot_examples(ground_truths: Sequence[GroundTruth], results: Sequence[Detections], path: Path) -> None:
    threshold, examples = DetectionPredictor.default_min_confidence, []
    for index in range(0, len(results), max(1, len(results) // EXAMPLE_COUNT))[:EXAMPLE_COUNT]:
        ground_truth, result = ground_truths[index], results[index]
        boxes = [(box.xyxy, box.label, box.confidence) for box in result.boxes if box.confidence >= threshold]
        examples.append((result.input, draw_boxes(ground_truth.source.decode(), boxes, ground_truth.boxes, 600)))
    plot_examples(examples, threshold, path)
