"""Text recognition as a task of the trainer."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grcnn import gtn
from grcnn.datasets.samples import Samples, Splits
from grcnn.engine.evaluation import predict_split
from grcnn.engine.task import Batch, Forward, Metrics
from grcnn.engine.train_step import TrainStep
from grcnn.errors import InputError, format_list, raise_input_errors
from grcnn.models.configs.recognition import AsterConfig, ChequeConfig, InkConfig, RecognizerConfig
from grcnn.models.model_config import ModelConfig
from grcnn.read.dataset import LineDataset, report_invalid_labels
from grcnn.read.decoding.grammars import create_amount_format
from grcnn.read.generator.factory import Generator
from grcnn.read.metrics import Predictions, collect_readings, has_punctuation, select_punctuation
from grcnn.read.predictor import TextPredictor
from grcnn.read.training.graph_losses import GraphLosses
from grcnn.read.training.losses import attention_loss, ctc_loss, reverse_labels
from grcnn.read.training.plots import plot_errors, plot_rectification, plot_rejection_curve
from grcnn.read.training.recipes import ReadRecipe
from grcnn.read.training.samples import TextTrainingSamples
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.utils.logging import format_proportion, logger

_MAX_PREVIEW_COUNT = 500  # training images that are evaluated if there is no other split
_DECODING_COST = 2  # the time to predict a sample, relative to its time in the network


class ReadTask:
    train_step_type = TrainStep

    def __init__(
        self,
        config: ModelConfig,
        network: RecognizerConfig,
        recipe: ReadRecipe,
        splits: Splits,
        generator: Generator | None,
    ) -> None:
        self.config, self.splits, self._network = config, splits, network
        self._needs_warm_up = recipe.minutes is not None
        self.state: dict[str, Any] = {}
        train = LineDataset(splits["train"], config, network, recipe.memory_mb * 1e6)
        evaluated = [LineDataset(splits[name], config, network, 0) for name in ("val", "test")]
        errors = [error for dataset in evaluated for error in dataset.errors.values()]
        raise_input_errors(errors + ([] if recipe.skip_unreadable else list(train.errors.values())))
        if train.errors:
            logger.warning(
                f"Skipping {len(train.errors):,} images: {format_list(list(map(str, train.errors.values())))}"
            )
        skipped = train.errors.keys() | report_invalid_labels(train, config.labels, "exact", "are skipped")
        for dataset in evaluated:
            report_invalid_labels(dataset, config.labels, "exact", "count as wrong")

        indices = [index for index in range(len(train)) if index not in skipped]
        symbols = gtn.Symbols(config.labels, first=1)
        self.samples = TextTrainingSamples(train, indices, generator, network, symbols, recipe)
        self._unlabelled = recipe.unlabelled or ""
        self._graph_losses = GraphLosses(recipe.loss, symbols, self._unlabelled)
        if not self.samples:
            raise InputError("no training image has a label that can be learned; see the causes above")
        self.final_sample_count = _DECODING_COST * (2 * len(splits["val"]) + len(splits["test"]))

    def before_step(self, progress: float, get_runner: Callable[[], TorchRunner]) -> None:
        """Under a budget in minutes, predict one sample after the first step, so that the decoder is compiled early."""
        samples = self.splits["val"] or self.splits["test"] or self.splits["train"]
        if self._needs_warm_up and progress and samples:
            self._needs_warm_up, runner = False, get_runner()
            with suppress(TimeoutError):
                list(TextPredictor(self.config, runner.snapshot, runner).stream(samples.images[:1]))

    def compute_loss(self, network: Forward, batch: Batch, epoch: int, indices: np.ndarray) -> Tensor:
        inputs, labels, origins = batch
        match self._network:
            case ChequeConfig():
                return self._graph_losses.compute_page_loss(network(inputs), labels, origins)
            case InkConfig():
                return self._graph_losses.compute_line_loss(network(inputs), labels, origins & bool(self._unlabelled))
            case AsterConfig():
                bidirectional_labels = torch.stack([labels, reverse_labels(labels)], 1)
                return attention_loss(network(inputs, bidirectional_labels), bidirectional_labels)
        return ctc_loss(network(inputs), labels)

    def validate(self, get_runner: Callable[[], TorchRunner]) -> Metrics:
        if not self.splits["val"]:
            return {}
        metrics = self._predict_samples(get_runner(), "val", self.splits["val"]).compute_metrics()
        return {"val_accuracy": metrics["accuracy"], "val_cer": metrics["cer"]}

    def evaluate_final(self, runner: TorchRunner, plots: Path | None) -> Metrics:
        splits = {name: self.splits[name] for name in ("val", "test") if self.splits[name]}
        indices = self.samples.indices
        preview = self.splits["train"].select(indices[:: 1 + len(indices) // _MAX_PREVIEW_COUNT].tolist())
        all_metrics: Metrics = {}
        for name, samples in (splits or {"train": preview}).items():
            predictions = self._predict_samples(runner, name, samples)
            metrics = predictions.compute_metrics()
            all_metrics |= {f"{name}_{key}": value for key, value in metrics.items()}
            accuracy = format_proportion(metrics["accuracy"], len(predictions.samples), "images")
            logger.info(f"{name} accuracy: {accuracy}; character error rate {metrics['cer']:.2%}")
        if plots:
            plot_errors(predictions, plots / "mistakes.png")
            plot_rejection_curve(predictions, name, plots / "rejection.png")
            if isinstance(self._network, AsterConfig):
                preprocessing = self.samples.dataset.preprocessing
                plot_rectification(runner, predictions.samples.images, preprocessing, plots / "rectifier.png")
        return all_metrics

    def _predict_samples(self, runner: TorchRunner, split_name: str, samples: Samples) -> Predictions:
        predictor = TextPredictor(self.config, runner.snapshot, runner)
        indices, readings = predict_split(
            split_name,
            len(samples),
            lambda shard: collect_readings(predictor.stream(samples.select(shard.tolist()).images)),
        )
        amounts = create_amount_format(self.config.amounts)
        reads_handwriting = isinstance(self._network, InkConfig) and not self.config.takes_strokes
        omits_punctuation = select_punctuation(self.config.labels) and not has_punctuation(samples.labels)
        protocol = "paper" if reads_handwriting and omits_punctuation else "value" if amounts else "exact"
        return Predictions(samples.select(indices.tolist()), readings, protocol, amounts)
