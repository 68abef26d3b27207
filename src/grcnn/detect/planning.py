"""Plans a detection run: classes, preprocessing, network and recipe."""

import copy
import math
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from msgspec.structs import asdict, replace
from torch import nn

from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.samples import sort_labels
from grcnn.datasets.sources import get_source_name, list_sources
from grcnn.datasets.splits import DataSplits
from grcnn.detect import auto_config
from grcnn.detect.ground_truth import GroundTruth, load_ground_truths
from grcnn.detect.initialization import initialize_detector, resolve_backbone
from grcnn.detect.recipes import DetectRecipe, DetectWorkload, get_default_settings, get_paper_settings
from grcnn.detect.task import DetectTask
from grcnn.engine import distributed
from grcnn.engine.planner import PlannedModel, RunPlanner
from grcnn.engine.recipe import DEFAULT_MINUTES
from grcnn.errors import InputError, UsageError, format_list
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.detection.custom_backbone import CustomBackbone
from grcnn.models.detection.detector import Detector, build_detector
from grcnn.models.factory import build_network, get_pretrained_statistics
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.runtime.cost_model import Cost, measure_cost
from grcnn.transforms.preprocessing import Fit, Preprocessing, compute_padded_size
from grcnn.utils.logging import logger
from grcnn.utils.settings import apply_overrides, filter_settings

_INPUT_SETTINGS = ("size", "fit", "mean", "std", "white")
_DERIVED_FIELDS = ("num_classes", "in_channels", "detector", "backbone_settings")
_MIN_TRAINED_IMAGES = 1000  # that the budget must allow; a detector learns little from fewer
_MAX_CLASS_SCORES = 1 << 24  # per image; the loss holds several copies of them
_COST_SIDE = 128  # of the input on which FLOPs per pixel are measured


class DetectPlanner(RunPlanner[DetectRecipe]):
    recipe_type = DetectRecipe

    def list_setting_names(self) -> Iterable[str]:
        model = self.request.model
        if isinstance(model, Detector):
            self.detector_config = model.config
            return _INPUT_SETTINGS
        self.detector_config = resolve_backbone(cast(DetectorConfig, model), self.request)
        backbone_fields = getattr(self.detector_config.backbone_config, "__struct_fields__", ())
        names = (*_INPUT_SETTINGS, *DetectorConfig.__struct_fields__, *backbone_fields)
        return [name for name in names if name not in _DERIVED_FIELDS]

    def read_data(self, data: Any) -> DataSplits:
        sources = {
            get_source_name(path, number): read_box_source(path) for number, path in enumerate(list_sources(data), 1)
        }
        splits = self.split_sources(sources, self.recipe.validation)
        self.ground_truths = {name: load_ground_truths(samples, name) for name, samples in splits.splits.items()}
        self.train = self.ground_truths["train"]
        if not any(len(item.target_labels) for item in self.train):
            raise InputError(f"{', '.join(sources)}: found no training boxes; `data` needs a training split with boxes")
        return splits

    def build_model(self, data: DataSplits) -> PlannedModel:
        request, preprocessing = self.request, self._choose_preprocessing()
        labels, category_ids = _collect_classes(self.train, [x for split in self.ground_truths.values() for x in split])
        if isinstance(network := request.model, Detector):
            if network.config.num_classes != len(labels):
                raise UsageError(
                    f"the detector has {network.config.num_classes} classes but the data has {len(labels)}"
                )
        else:
            detector_config, preprocessing = self._configure_detector(len(labels), preprocessing)
            network = initialize_detector(detector_config, request, self.recipe, labels)
        auto_config.warn_about_small_objects(self.train, preprocessing)
        config = ModelConfig(
            task=TaskName.DETECT,
            architecture=request.architecture,
            network=asdict(network.config),
            preprocessing=preprocessing,
            labels=labels,
            pretrained=network.backbone.is_pretrained,
            label_ids=list(map(str, category_ids)),
        )
        width, height = self._get_typical_size(preprocessing)
        sizes, ratios = (
            ", ".join(f"{x:g}" for x in xs) for xs in (network.config.anchor_sizes, network.config.anchor_ratios)
        )
        notes = [
            f"Anchors: sizes {sizes} from stride {network.config.first_stride}; height-to-width ratios {ratios}.",
            f"Classes ({len(labels):,}): {format_list(labels)}.",
        ]
        summary = f"; {sum(len(item.boxes) for item in self.train):,} training boxes; inputs about {width}x{height}"
        return PlannedModel(network, config, torch.zeros(1, preprocessing.channels, height, width), summary, notes)

    def finalize_recipe(self, data: DataSplits, model: PlannedModel, cost: Cost, epoch_seconds: float) -> DetectRecipe:
        overrides = filter_settings(DetectRecipe, self.request.settings)
        workload = DetectWorkload(
            sample_count=len(self.train),
            epoch_seconds=epoch_seconds,
            pixels=math.prod(model.example.shape[2:]),
            pretrained=model.config.pretrained,
            has_custom_backbone=self.detector_config.backbone_config is None,
            on_gpu=self.request.device.type == "cuda",
            processes=distributed.get_world_size(),
        )
        if self.request.recipe == "paper":
            defaults = get_paper_settings(self.detector_config.detector, workload, overrides)
        else:
            defaults = get_default_settings(workload, overrides)
        return apply_overrides(DetectRecipe(), defaults | ({"epochs": None} if self.recipe.minutes else {}) | overrides)

    def create_task(self, data: DataSplits, config: ModelConfig, network: nn.Module) -> DetectTask:
        return DetectTask(config, cast(Detector, network).config, self.recipe, self.ground_truths)

    def _get_typical_size(self, preprocessing: Preprocessing) -> tuple[int, int]:
        return compute_padded_size(
            *np.median([preprocessing.compute_scaled_size(*item.size) for item in self.train], 0)
        )

    def _choose_preprocessing(self) -> Preprocessing:
        request, config = self.request, self.detector_config
        settings = {"size": auto_config.choose_input_size(self.train), "fit": "scaled"}
        settings |= get_pretrained_statistics(config.backbone_config)
        if request.recipe == "paper":
            settings |= (
                {"size": (512, 512), "fit": "stretch"} if config.detector == "refinedet" else {"size": (800, 1333)}
            )
        if request.source and (inherited := request.source.config.preprocessing):
            keys = ("mean", "std", "size", "fit") if request.source.config.task == TaskName.DETECT else ("mean", "std")
            settings |= {key: getattr(inherited, key) for key in keys}
        defaults = Preprocessing(**cast(Any, settings), white=max(item.white or 0 for item in self.train) or None)
        overrides = {key: value for key, value in request.settings.items() if key in _INPUT_SETTINGS}
        if isinstance(side := overrides.get("size"), int | str) and str(side).isdecimal():
            aspect = defaults.size[1] / defaults.size[0] if overrides.get("fit", defaults.fit) == "scaled" else 1
            overrides["size"] = int(side), min(4096, round(int(side) * aspect))
        preprocessing = apply_overrides(defaults, overrides)
        if preprocessing.fit not in (Fit.SCALED, Fit.STRETCH) or preprocessing.channels != config.in_channels:
            raise UsageError(
                f"a detector requires `fit` to be scaled or stretch, and {config.in_channels} values of `mean` and of "
                f"`std`; got {preprocessing.fit} and {preprocessing.channels}"
            )
        return preprocessing

    def _configure_detector(
        self, class_count: int, preprocessing: Preprocessing
    ) -> tuple[DetectorConfig, Preprocessing]:
        config, source = apply_overrides(self.detector_config, {"num_classes": class_count}), self.request.source
        inherited = source.config.network if source and source.config.task == TaskName.DETECT else None
        if inherited and (inherited["detector"] == "refinedet") == (config.detector == "refinedet"):  # the same head
            config = apply_overrides(
                config, {key: inherited[key] for key in inherited.keys() - {*_DERIVED_FIELDS, "backbone"}}
            )
            config = replace(config, max_boxes=max(config.max_boxes, auto_config.choose_max_boxes(self.train)))
        elif self.request.recipe == "default":
            return self._fit_to_budget(config, preprocessing)
        return self._apply_detector_settings(config), preprocessing

    def _fit_to_budget(
        self, config: DetectorConfig, preprocessing: Preprocessing
    ) -> tuple[DetectorConfig, Preprocessing]:
        """Adapt the head to the boxes. If that exceeds the budget, drop the stride-4 level, then reduce `size`."""
        recipe, request = self.recipe, self.request
        seconds = math.inf if recipe.epochs else 60 * (recipe.minutes or DEFAULT_MINUTES)
        max_flops = seconds * request.flops_per_second / (3 * _MIN_TRAINED_IMAGES)
        sizes = (
            [preprocessing.size] if "size" in request.settings else auto_config.iter_reduced_sizes(preprocessing.size)
        )
        strides = [feature["reduction"] for feature in self._build_meta_backbone().feature_info]
        flops_per_pixel: dict[int, float] = {}  # by first stride
        for size, min_stride in [(preprocessing.size, 4), *((size, 8) for size in sizes)]:
            resized = replace(preprocessing, size=size)
            head_settings = auto_config.choose_head_settings(config, self.train, resized, strides, min_stride)
            candidate = self._apply_detector_settings(apply_overrides(config, head_settings))
            stride, pixels = candidate.first_stride, math.prod(self._get_typical_size(resized))
            if stride not in flops_per_pixel:
                flops_per_pixel[stride] = self._measure_flops_per_pixel(candidate)
            score_count = 4 / 3 * pixels / stride**2 * candidate.anchors_per_location * candidate.num_classes
            if pixels * flops_per_pixel[stride] <= max_flops and (score_count <= _MAX_CLASS_SCORES or min_stride > 4):
                break
        if size != preprocessing.size:
            logger.info(
                f"Reducing `size` from {preprocessing.size[0]} to {size[0]} to fit the budget; `minutes` raises it."
            )
        return candidate, resized

    def _build_meta_backbone(self) -> Any:
        """Return the backbone without storage, so that neither memory nor the RNG is consumed."""
        if isinstance(module := self.request.settings.get("backbone"), nn.Module):
            return copy.deepcopy(CustomBackbone(module)).to("meta")
        with torch.device("meta"):
            return build_network(cast(Any, self.detector_config.backbone_config))

    def _measure_flops_per_pixel(self, config: DetectorConfig) -> float:
        backbone = self._build_meta_backbone()
        with torch.device("meta"):
            example = torch.zeros(1, config.in_channels, _COST_SIDE, _COST_SIDE)
            return measure_cost(build_detector(config, backbone), example).flops / _COST_SIDE**2

    def _apply_detector_settings(self, config: DetectorConfig) -> DetectorConfig:
        overrides = filter_settings(DetectorConfig, self.request.settings) | {"backbone": config.backbone}
        for key in ("anchor_sizes", "anchor_scales", "anchor_ratios"):
            if isinstance(overrides.get(key), int | float):
                overrides[key] = [overrides[key]]
        return apply_overrides(config, overrides)


def _collect_classes(train: list[GroundTruth], ground_truths: list[GroundTruth]) -> tuple[list[str], list[int]]:
    """Return the classes that have boxes, in a format-independent order, and their category ids."""
    trained = {label for item in train for label in item.target_labels}
    labels = sort_labels(label for item in ground_truths for label in item.labels)
    if untrained := [label for label in labels if label not in trained]:
        logger.warning(f"No training image has a box of {format_list(untrained)}, so those will not be detected.")
    tables = {id(item.source.categories): item.source.categories for item in ground_truths}
    ids = {label: category_id for table in tables.values() for label, category_id in table.items()}
    category_ids = [ids[label] for label in labels if label in ids]
    return labels, category_ids if len(set(category_ids)) == len(labels) else list(range(1, len(labels) + 1))
