"""The decisions before a text detector's first step: data, network and recipe."""

import math
from collections.abc import Iterable
from typing import Any, cast

import torch
from msgspec.structs import asdict, replace
from torch import nn

from grcnn.datasets.sources import get_source_name, list_sources
from grcnn.datasets.splits import DataSplits
from grcnn.datasets.task_inference import is_generator_source
from grcnn.detect_text.annotations import decode_regions, read_quadrilateral_source
from grcnn.detect_text.dataset import create_generated_samples
from grcnn.detect_text.generator.generator import PageGenerator, PageGeneratorSettings
from grcnn.detect_text.recipes import TextDetectionRecipe
from grcnn.detect_text.task import TextDetectionTask
from grcnn.engine.planner import PlannedModel, RunPlanner
from grcnn.engine.recipe import DEFAULT_MINUTES
from grcnn.errors import InputError
from grcnn.io.images import InvalidInput
from grcnn.models.checkpoint import load_matching_weights
from grcnn.models.configs.text_detection import DBNetConfig
from grcnn.models.detection.dbnet import DBNet
from grcnn.models.factory import build_network
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.runtime.cost_model import Cost
from grcnn.transforms.preprocessing import Fit, Preprocessing
from grcnn.utils.settings import apply_overrides, filter_settings

PREPROCESSING = Preprocessing(size=(1024, 1024), mean=(0.5,) * 3, std=(0.25,) * 3, fit=Fit.SCALED)
_SCRATCH_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 0.012, 0.002
_GENERATED_VALIDATION_COUNT = 16
_MIN_EPOCHS, _MAX_EPOCHS = 3, 100


def create_model_config(network: DBNetConfig, preprocessing: Preprocessing = PREPROCESSING) -> ModelConfig:
    return ModelConfig(
        task=TaskName.DETECT_TEXT,
        architecture="dbnet",
        network=asdict(network),
        preprocessing=preprocessing,
        labels=["text"],
    )


class TextDetectionPlanner(RunPlanner[TextDetectionRecipe]):
    recipe_type = TextDetectionRecipe
    recipe_names = ("default",)
    decode_count = 0

    def list_setting_names(self) -> Iterable[str]:
        fields = DBNetConfig.__struct_fields__ if isinstance(self.request.model, DBNetConfig) else ()
        return ["size", *(name for name in fields if name not in ("num_classes", "in_channels"))]

    def read_data(self, data: Any) -> DataSplits:
        sources = {
            get_source_name(source, number): read_quadrilateral_source(source)
            for number, source in enumerate(list_sources(data), 1)
            if not is_generator_source(source)
        }
        data_splits = self.split_sources(sources, self.recipe.validation)
        splits = data_splits.splits
        for image in (image for samples in splits.values() for image in samples.images):
            if isinstance(image, InvalidInput):
                image.decode()  # raises its error before training starts
        if any(map(is_generator_source, list_sources(data))):
            settings = PageGeneratorSettings(**filter_settings(PageGeneratorSettings, asdict(self.recipe)))
            generator = PageGenerator(settings)
            splits["train"] += create_generated_samples(generator, "train", self.recipe.generated)
            splits["val"] = splits["val"] or create_generated_samples(generator, "val", _GENERATED_VALIDATION_COUNT)
        elif all(decode_regions(label)[1].all() for label in splits["train"].labels):
            raise InputError(f"{', '.join(sources)}: found no training split with text regions")
        return data_splits

    def build_model(self, data: DataSplits) -> PlannedModel:
        network, source, settings = self.request.model, self.request.source, self.request.settings
        if isinstance(network, DBNetConfig):
            network = build_network(apply_overrides(network, filter_settings(DBNetConfig, settings)))
        network = cast(DBNet, network)
        if source:
            load_matching_weights(network, source.weights, source.name)
        preprocessing = (source and source.config.preprocessing) or PREPROCESSING
        if size := settings.get("size"):
            preprocessing = apply_overrides(preprocessing, {"size": (size, size) if str(size).isdecimal() else size})
        config = replace(create_model_config(network.config, preprocessing), pretrained=self.request.has_weights)
        side = self.recipe.crop_size
        return PlannedModel(network, config, torch.zeros(1, 3, side, side), f"; crops of {side}x{side}")

    def finalize_recipe(
        self, data: DataSplits, model: PlannedModel, cost: Cost, epoch_seconds: float
    ) -> TextDetectionRecipe:
        defaults: dict[str, Any] = {}
        if not (self.recipe.epochs or self.recipe.minutes):
            defaults["epochs"] = min(max(math.floor(30 * DEFAULT_MINUTES / epoch_seconds), _MIN_EPOCHS), _MAX_EPOCHS)
        if self.recipe.lr is None and self.recipe.optimizer == "muon":
            defaults["lr"] = _FINE_TUNING_LEARNING_RATE if self.request.has_weights else _SCRATCH_LEARNING_RATE
        return replace(self.recipe, **defaults)

    def create_task(self, data: DataSplits, config: ModelConfig, network: nn.Module) -> TextDetectionTask:
        return TextDetectionTask(config, self.recipe, data.splits)
