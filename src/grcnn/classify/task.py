"""The classification task, as the trainer uses it."""

import copy
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from grcnn.classify import flip_probe
from grcnn.classify.augment import RandomResizedCrop, add_scribbles, augment_batch
from grcnn.classify.dataset import ClassificationDataset
from grcnn.classify.feature_cache import FeatureCache, LastStageStep, split_last_stage
from grcnn.classify.levenberg_marquardt import LevenbergMarquardtStep
from grcnn.classify.linear_probe import compute_leave_one_out_error, fit_linear_probe, zero_last_step
from grcnn.classify.losses import classification_loss, compute_class_weights
from grcnn.classify.metrics import ComputeLogits, Evaluation, predict_samples
from grcnn.classify.recipes import ClassifyRecipe
from grcnn.datasets.samples import Splits
from grcnn.engine import distributed
from grcnn.engine.budget import compute_remaining_seconds
from grcnn.engine.evaluation import predict_split
from grcnn.engine.flip_controller import FlipController
from grcnn.engine.sampler import map_in_processes
from grcnn.engine.task import Batch, Metrics
from grcnn.engine.train_step import Forward, TrainStep
from grcnn.errors import InputError, raise_input_errors
from grcnn.io.parallel import map_images
from grcnn.layers import RecurrentLayer
from grcnn.models.backbones.classifier import Classifier
from grcnn.models.configs.backbones import ResNetConfig
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.utils.logging import format_proportion, logger

_PROBE_FRACTIONS, _MIN_PROBE_INTERVAL = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5), 20
_PREVIEW_COUNT = 1000  # training images that are scored if there is no other split
_MIN_MULTIPROCESS_COUNT = 5000
_LINEAR_PROBE_COUNT, _LINEAR_PROBE_FRACTION = 5000, 0.5  # at most so many images, in so much of the remaining time


class ClassificationLoader:
    def __init__(self, dataset: ClassificationDataset, random_crop: bool) -> None:
        self.dataset, self.random_crop = dataset, random_crop

    @property
    def in_memory(self) -> bool:
        return self.dataset.store.in_memory

    def __len__(self) -> int:
        return len(self.dataset)

    def get_batch_keys(self, rng: np.random.Generator) -> None:
        return None

    def load_batch(self, indices: np.ndarray) -> Batch:
        """Images are uint8, a quarter of the bytes to copy to the device."""
        dataset, targets = self.dataset, torch.from_numpy(self.dataset.targets[indices])
        if (preprocessing := dataset.preprocessing) is None:
            return torch.from_numpy(dataset.get_inputs(indices)), targets
        if not self.random_crop:
            return torch.from_numpy(dataset.get_pixels(indices)).permute(0, 3, 1, 2), targets
        crops = [RandomResizedCrop(dataset.images[i], preprocessing.size, random.getrandbits(62)) for i in indices]
        pixels = map_images(replace(preprocessing, fit="stretch").prepare_input, crops)
        raise_input_errors([error for error in pixels if isinstance(error, InputError)])
        return torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2), targets


class ClassifyTask:
    def __init__(
        self, config: ModelConfig, recipe: ClassifyRecipe, splits: Splits, network: nn.Module, start_time: float
    ) -> None:
        self.config, self.recipe, self.network, self._start_time = config, recipe, network, start_time
        self.train_step_type: type[TrainStep] = LastStageStep if recipe.cache_features else TrainStep
        if recipe.optimizer == "levenberg_marquardt":
            self.train_step_type = LevenbergMarquardtStep
        self.datasets = {name: ClassificationDataset(splits[name], config) for name in ("train", "val", "test")}
        self.train, val, test = self.datasets.values()
        self.class_weights = compute_class_weights(recipe, self.train.targets, len(config.labels))
        self.samples = ClassificationLoader(self.train, recipe.random_crop)
        errors = []
        for name, dataset in self.datasets.items():
            is_large = len(dataset) >= _MIN_MULTIPROCESS_COUNT and dataset.store.thread_safe
            errors += dataset.scan(self._get_memory_bytes(name), map_in_processes if is_large else map)
        raise_input_errors(errors)

        self.final_sample_count = 2 * len(val) + (1 + recipe.watch_test) * len(test)
        self.flips = FlipController(config.labels, [recipe.mirror], _PROBE_FRACTIONS, _MIN_PROBE_INTERVAL)
        self.state = self.flips.state
        self._is_flipped_first = np.random.default_rng(recipe.seed).random(len(self.train)) < 0.5
        preprocessing = self.train.preprocessing
        self._statistics = 255 * torch.tensor([preprocessing.mean, preprocessing.std] if preprocessing else [[0], [1]])
        self._caches: dict[str, FeatureCache] = {}
        self._bf16: bool | None = {"bf16": True, "fp32": False}.get(recipe.precision)

    def before_step(self, progress: float, get_runner: Callable[[], TorchRunner]) -> None:
        def probe_flips(_axes: list[int]) -> dict[int, list[str]]:
            labels = self.config.labels
            is_invariant = flip_probe.probe_flips(get_runner().run_batch, self.train, len(labels), self.recipe.seed)
            return {0: [labels[index] for index in np.flatnonzero(is_invariant)]}

        if self.recipe.linear_probe and not self.state.get("has_linear_probe"):
            self._fit_linear_probe()
            self.state["has_linear_probe"] = True
        self.flips.probe_if_due(progress, probe_flips)

    def compute_loss(self, network: Forward, batch: Batch, epoch: int, indices: np.ndarray) -> Tensor:
        (inputs, targets), recipe = batch, self.recipe
        flip_mask = self._sample_flips(epoch, indices)
        mean, std = self._statistics = self._statistics.to(inputs.device)
        if recipe.cache_features:
            inputs = self._get_cache("train").get_features(indices).to(inputs.device)
        elif self.train.preprocessing:
            inputs = inputs.float().sub_(mean[:, None, None]).div_(std[:, None, None])
        inputs = augment_batch(inputs, flip_mask, recipe, mean.new_zeros(1) if recipe.cache_features else -mean / std)
        if recipe.scribbles:
            inputs, targets = add_scribbles(inputs, targets, recipe.scribbles, len(self.config.labels))
        if self.train_step_type is LevenbergMarquardtStep:
            return network(inputs, targets, epoch)
        if not recipe.mixup:
            return self._compute_class_loss(network(inputs), targets)
        weight = float(np.random.beta(recipe.mixup, recipe.mixup))
        logits = network(inputs.roll(1, 0).lerp(inputs, weight))
        return self._compute_class_loss(logits, targets.roll(1, 0)).lerp(
            self._compute_class_loss(logits, targets), weight
        )

    def validate(self, get_runner: Callable[[], TorchRunner]) -> Metrics:
        """With class weights the balanced accuracy comes first, and so selects the model."""
        keys = ["balanced_accuracy"] * (self.class_weights is not None) + ["accuracy"]
        metrics: Metrics = {}
        for name in ("val", "test")[: 1 + self.recipe.watch_test]:
            if dataset := self.datasets[name]:
                if self.recipe.cache_features:
                    compute_logits = self._create_split_forward(name, self.network)
                else:
                    compute_logits = _create_forward(get_runner(), dataset)
                scores = self._evaluate_split(name, compute_logits).compute_metrics()
                metrics |= {f"{name}_{key}": scores[key] for key in keys}
        return metrics

    def evaluate_final(self, runner: TorchRunner, plots: Path | None) -> Metrics:
        self._caches.clear()
        metrics: Metrics = {}
        for name in [name for name in ("val", "test") if self.datasets[name]] or ["train"]:
            evaluation = self._evaluate_split(name, _create_forward(runner, self.datasets[name]))
            scores = evaluation.compute_metrics()
            metrics |= {f"{name}_{key}": value for key, value in scores.items()}
            logger.info(f"{name} accuracy: {format_proportion(scores['accuracy'], len(evaluation.indices), 'images')}")
        if plots:
            evaluation.write_plots(name, plots)
        return metrics

    def _get_memory_bytes(self, split: str) -> float:
        return self.recipe.memory_mb * 1e6 * (not self.recipe.random_crop if split == "train" else 0.25)

    def _compute_class_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return classification_loss(logits, targets, self.recipe, self.config, self.class_weights)

    def _sample_flips(self, epoch: int, indices: np.ndarray) -> Tensor:
        """Flipping each image in every other epoch outperforms random flips (Keller Jordan's airbench)."""
        if self.recipe.alternate_flips:
            is_flipped = self._is_flipped_first[indices] ^ bool(epoch % 2)
        else:
            is_flipped = np.random.rand(len(indices)) < 0.5
        flippable, names = self.flips.get_flippable_labels(0), self.train.class_names
        return torch.from_numpy(is_flipped & [names[target] in flippable for target in self.train.targets[indices]])

    def _evaluate_split(self, name: str, compute_logits: ComputeLogits) -> Evaluation:
        dataset = self.datasets[name]
        selected = np.arange(0, len(dataset), -(-len(dataset) // _PREVIEW_COUNT) if name == "train" else 1)
        rows, predictions = predict_split(
            name, len(selected), lambda rows: predict_samples(compute_logits, dataset, selected[rows])
        )
        return Evaluation(dataset, selected[rows], predictions)

    def _get_cache(self, split: str) -> FeatureCache:
        """Caches are created on first use, since a resumed run's weights are loaded after the task is created."""
        if not self._caches:
            runner = TorchRunner(split_last_stage(cast(Classifier, self.network))[0], bf16=self._bf16)
            for name, dataset in self.datasets.items():
                self._caches[name] = FeatureCache(dataset, runner, self._get_memory_bytes(name))
        return self._caches[split]

    def _create_split_forward(self, split: str, network: nn.Module) -> ComputeLogits:
        """Run the part of `network` whose outputs are not cached."""
        if not self.recipe.cache_features:
            return _create_forward(TorchRunner(network, bf16=self._bf16), self.datasets[split])
        runner = TorchRunner(split_last_stage(cast(Classifier, network))[1], bf16=self._bf16)
        cache = self._get_cache(split)
        return lambda indices: runner(cache.get_features(indices)).numpy(force=True)

    def _create_embedders(self) -> list[ComputeLogits]:
        """Return the network's embedding function. A deep gated ResNet has a second one, without its last step."""
        network = cast(Classifier, copy.deepcopy(self.network))
        network.head.linear = nn.Identity()
        embedders = [self._create_split_forward("train", network)]
        steps = cast(RecurrentLayer, network.layers[-1]).transforms
        if isinstance(network.config, ResNetConfig) and len(steps) > 1:
            del steps[-1]
            embedders.append(self._create_split_forward("train", network))
        return embedders

    def _fit_linear_probe(self) -> None:
        train, network = self.train, cast(Classifier, self.network)
        indices = np.random.default_rng(self.recipe.seed).permutation(len(train))[:_LINEAR_PROBE_COUNT]
        logger.info(f"Fitting a linear probe on the embeddings of {len(indices):,} images.")
        deadline = time.monotonic() + _LINEAR_PROBE_FRACTION * compute_remaining_seconds(self.recipe, self._start_time)
        embedders, chunks = self._create_embedders(), []
        for chunk in train.iter_chunks(indices):
            chunks.append(np.stack([embed(chunk) for embed in embedders]))
            if time.monotonic() > deadline:
                break
        candidates = torch.from_numpy(np.concatenate(chunks, 1))
        targets = torch.from_numpy(train.targets[indices[: candidates.shape[1]]])
        best = int(np.argmin([compute_leave_one_out_error(embeddings, targets) for embeddings in candidates]))
        weights = fit_linear_probe(
            candidates[best], network.head.linear.out_features, partial(self._compute_class_loss, targets=targets)
        )
        weights, skips_last_step = distributed.gather_objects((weights, best == 1))[0]
        network.head.linear.load_state_dict(weights)
        if skips_last_step:
            logger.info("The embeddings separate the classes better before the last block, which restarts from zero.")
            zero_last_step(cast(RecurrentLayer, network.layers[-1]))


def _create_forward(runner: TorchRunner, dataset: ClassificationDataset) -> ComputeLogits:
    return lambda indices: runner.run_batch(dataset.get_inputs(indices))
