"""The sequence of decisions made before the first training step, shared by all tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from grcnn.datasets.samples import Samples, Splits
from grcnn.datasets.splits import DataSplits, make_splits
from grcnn.datasets.subsets import count_loadable_images, select_subsets
from grcnn.engine import distributed
from grcnn.engine.budget import compute_remaining_seconds, limit_listing
from grcnn.engine.plan import RunPlan, RunRequest
from grcnn.engine.recipe import Recipe
from grcnn.engine.task import Task
from grcnn.errors import UsageError
from grcnn.io.images import ImageSource
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.cost_model import Cost, measure_cost
from grcnn.utils.logging import logger
from grcnn.utils.settings import apply_overrides, filter_settings, validate_setting_names

_TRAINING_FLOPS_FACTOR = 3  # the backward pass costs twice the forward pass
_MAX_LOADING_FRACTION, _MIN_LOADING_SECONDS = 0.5, 5.0  # of the time that remains of `minutes`


class PlannedModel(NamedTuple):
    network: nn.Module
    config: ModelConfig  # `plan_run` adds the provenance of the samples
    example: Tensor  # a batch of one input of typical size
    data_summary: str = ""  # appended to the split sizes in the log, such as "; inputs 3x32x32"
    notes: Iterable[str] = ()  # further log lines


class RunPlanner[R: Recipe](ABC):
    """A task subclasses this in its `planning` module, and names the subclass in its `TaskSpec`.

    One instance serves one run, so a method may store intermediate results on `self` and may replace `self.recipe`.
    """

    recipe_type: type[R]
    recipe_names: tuple[str, ...] = ("default", "paper")
    # The cost of loading an image, as a number of decodings with `min_side`. It includes a margin for resizing.
    decode_count = 3
    decode_min_side: int | None = None
    max_images: int | None = None  # the limit that `split_sources` applied
    request: RunRequest  # not set when resuming, which calls only `read_data` and `create_task`
    recipe: R
    # `split_sources` passes both to `make_splits`.
    parent: ModelConfig | None = None  # of the model being fine-tuned
    resumed: ModelConfig | None = None  # of the run being resumed

    @abstractmethod
    def list_setting_names(self) -> Iterable[str]:
        """Return the names that `request.settings` may contain, besides the fields of `recipe_type`."""

    def create_recipe(self) -> R:
        """Return the recipe with which the data is read."""
        return apply_overrides(self.recipe_type(), filter_settings(self.recipe_type, self.request.settings))

    @abstractmethod
    def read_data(self, data: Any) -> DataSplits:
        """Read and split `data` according to `self.recipe`. It must call `split_sources`."""

    def split_sources(
        self,
        sources: dict[str, Splits],
        validation: float | None,
        *,
        stratify: bool = False,
        use_extra: bool = False,
        extra_validation: Samples | None = None,
    ) -> DataSplits:
        """Apply the loading limit, then hold out the fraction `validation`, consistently with the run's provenance."""
        return make_splits(
            self._limit_sources(sources, stratify),
            validation,
            self.recipe.seed,
            use_extra=use_extra,
            stratify=stratify,
            extra_validation=extra_validation,
            parent=self.parent,
            resumed=self.resumed,
        )

    def _limit_sources(self, sources: dict[str, Splits], stratify: bool) -> dict[str, Splits]:
        """Return random subsets if the recipe has `max_images`, or if loading all images would exceed its budget."""
        self.max_images, minutes = self.recipe.max_images, self.recipe.minutes
        if minutes and not (self.max_images or self.resumed):
            seconds = _MAX_LOADING_FRACTION * compute_remaining_seconds(self.recipe, self.request.start_time)
            seconds = max(_MIN_LOADING_SECONDS, seconds) / max(1, self.decode_count)
            count = count_loadable_images(sources, self._load_image, seconds)
            self.max_images = distributed.gather_objects(count)[0]
            if self.max_images:
                logger.warning(
                    f"Loading all images would take too much of {minutes:g} minutes: using a random "
                    f"{self.max_images:,} for training, and at most a quarter as many of val and of test. "
                    "`minutes` or `max_images` raises that."
                )
        if self.max_images is None:
            return sources
        return {
            name: select_subsets(splits, self.max_images, self.recipe.seed, stratify=stratify)
            for name, splits in sources.items()
        }

    def _load_image(self, image: ImageSource) -> None:
        image.digest()
        if self.decode_count:
            image.decode(self.decode_min_side)

    @abstractmethod
    def build_model(self, data: DataSplits) -> PlannedModel:
        """Select labels and preprocessing, and build the network. Torch's RNG is seeded with `recipe.seed`."""

    def estimate_epoch_seconds(self, data: DataSplits, sample_seconds: float) -> float:
        """`sample_seconds` is the estimated time of one forward and backward pass over one sample."""
        return sample_seconds * len(data.splits["train"])

    @abstractmethod
    def finalize_recipe(self, data: DataSplits, model: PlannedModel, cost: Cost, epoch_seconds: float) -> R:
        """Return `self.recipe` with the defaults that depend on the cost, such as `epochs` and `batch_size`."""

    @abstractmethod
    def create_task(self, data: DataSplits, config: ModelConfig, network: nn.Module) -> Task: ...

    @classmethod
    def plan_run(cls, request: RunRequest) -> RunPlan:
        planner = cls()
        planner.request, planner.parent = request, request.source.config if request.source else None
        validate_setting_names(request.settings, [*cls.recipe_type.__struct_fields__, *planner.list_setting_names()])
        if request.recipe not in cls.recipe_names:
            raise UsageError(f"`recipe` must be one of {', '.join(cls.recipe_names)}, got {request.recipe!r}")
        planner.recipe = planner.create_recipe()
        with limit_listing(planner.recipe.minutes, request.start_time):
            data = planner.read_data(request.data)

        torch.manual_seed(planner.recipe.seed)
        model = planner.build_model(data)
        config = replace(model.config, **data.provenance)
        cost = measure_cost(model.network.cpu(), model.example)
        sample_seconds = _TRAINING_FLOPS_FACTOR * cost.flops / request.flops_per_second
        epoch_seconds = planner.estimate_epoch_seconds(data, sample_seconds)
        planner.recipe = replace(
            planner.finalize_recipe(data, model, cost, epoch_seconds), max_images=planner.max_images
        )

        _log_summary(model, data)
        task = planner.create_task(data, config, model.network)
        return RunPlan(task, model.network, planner.recipe, data.compute_digest(), cost, epoch_seconds)

    @classmethod
    def resume_task(
        cls, data: Any, config: ModelConfig, saved_recipe: Mapping[str, Any], network: nn.Module
    ) -> tuple[Task, R, str]:
        """Return the task and the recipe as they were planned, and the current digest of `data`."""
        planner = cls()
        planner.recipe, planner.resumed = apply_overrides(cls.recipe_type(), saved_recipe), config
        splits = planner.read_data(data)
        return planner.create_task(splits, config, network), planner.recipe, splits.compute_digest()


def _log_summary(model: PlannedModel, data: DataSplits) -> None:
    parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
    split_sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in data.splits.items() if samples)
    logger.info(f"Model: {model.config.architecture or type(model.network).__name__}, {parameter_count:,} parameters.")
    logger.info(f"Data: {split_sizes}{model.data_summary}.")
    for note in model.notes:
        logger.info(note)
