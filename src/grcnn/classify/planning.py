"""Plans a classification run: labels, preprocessing, network and recipe."""

import time
from collections.abc import Iterable
from typing import Any, cast

import torch
from msgspec.structs import asdict, replace
from torch import Tensor, nn

from grcnn.classify.auto_config import INPUT_SETTINGS, choose_preprocessing, inherit_preprocessing
from grcnn.classify.model_policy import select_policy
from grcnn.classify.model_selection import MIN_PRETRAINED_SIDE, fit_size_to_budget, select_default_model
from grcnn.classify.recipes import (
    PAPER_RECIPES,
    UNCACHED_SETTINGS,
    ClassifyRecipe,
    ClassifyWorkload,
    PaperRecipe,
    apply_defaults,
    build_default_recipe,
    should_cache_features,
)
from grcnn.classify.task import ClassifyTask
from grcnn.datasets.samples import Samples
from grcnn.datasets.sources import get_source_name, list_sources, read_source
from grcnn.datasets.splits import DataSplits, collect_class_names
from grcnn.datasets.torch_dataset import DatasetItem, contains_tensors
from grcnn.engine.fine_tuning import load_source_weights
from grcnn.engine.plan import SourceModel
from grcnn.engine.planner import PlannedModel, RunPlanner
from grcnn.engine.recipe import DEFAULT_MINUTES
from grcnn.errors import InputError, UsageError, format_list
from grcnn.models.backbones.classifier import Classifier
from grcnn.models.configs.backbones import NetworkConfig, ResNetConfig
from grcnn.models.factory import build_network, get_pretrained_statistics
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.runtime.cost_model import Cost, eval_mode, measure_cost
from grcnn.transforms.preprocessing import Fit, Preprocessing
from grcnn.utils.logging import logger
from grcnn.utils.settings import apply_overrides, filter_settings

_HEAD_KEYS = ("head.linear.weight", "head.linear.bias", "output.codes")
_CUSTOM_MODULE_SIDE = 224
_CACHED_EPOCH_FRACTION = 0.3  # of a full epoch's time: the last stage, and a part of filling the cache


class ClassifyPlanner(RunPlanner[ClassifyRecipe]):
    recipe_type = ClassifyRecipe
    recipe_names = ("default", "paper", *PAPER_RECIPES)
    decode_count, decode_min_side = 2, _CUSTOM_MODULE_SIDE
    paper: PaperRecipe | None = None

    def list_setting_names(self) -> Iterable[str]:
        model = self.request.model
        return [*INPUT_SETTINGS, *(model.__struct_fields__ if isinstance(model, NetworkConfig) else ["in_channels"])]

    def read_data(self, data: Any) -> DataSplits:
        is_paper = self.resumed is None and self.request.recipe != "default"
        sources = {
            get_source_name(source, number): read_source(source, extra=self.recipe.use_extra or is_paper)
            for number, source in enumerate(list_sources(data), 1)
        }
        self.class_names = collect_class_names(sources)
        if is_paper:
            self._apply_paper_recipe()
        return self.split_sources(sources, self.recipe.validation, stratify=True, use_extra=self.recipe.use_extra)

    def build_model(self, data: DataSplits) -> PlannedModel:
        train, recipe, labels = data.splits["train"], self.recipe, self._list_labels()
        budget_seconds = 60 * (recipe.minutes or DEFAULT_MINUTES)
        if not (self.request.is_model_named or self.paper or recipe.pretrained is False):
            self.request = select_default_model(self.request, train, budget_seconds)
        request, self.policy = self.request, select_policy(self._get_model())
        loads_imagenet = self._should_load_imagenet_weights()
        preprocessing = self._choose_preprocessing(
            train, loads_imagenet or getattr(request.model, "is_pretrained", False)
        )
        example = _make_example(train, preprocessing)

        if isinstance(request.model, NetworkConfig):
            network = build_network(self._configure_network(example, len(labels)), pretrained=loads_imagenet)
        else:
            network, labels = request.model, _match_module_outputs(request.model, example, labels)
        self.policy.prepare_network(network, example, labels)
        pretrained = self.has_new_classes = bool(getattr(network, "is_pretrained", False))
        if request.source:
            pretrained, self.has_new_classes = _load_source(request.source, network, labels)
        if loads_imagenet and preprocessing and not self.paper and "size" not in request.settings:
            flops = measure_cost(network, example).flops
            size = fit_size_to_budget(preprocessing.size, flops, request, len(train), budget_seconds)
            example = _make_example(train, preprocessing := replace(preprocessing, size=size))
        may_augment = any(isinstance(image, DatasetItem) for image in train.images)
        is_fine_tuning = pretrained and isinstance(network, Classifier) and not self.paper
        self.can_cache_features = is_fine_tuning and request.device.type == "cpu" and not may_augment

        config = ModelConfig(
            task=TaskName.CLASSIFY,
            architecture=request.architecture,
            network=asdict(cast(Any, network).config) if request.architecture else {},
            preprocessing=preprocessing,
            labels=labels,
            pretrained=pretrained,
            rubbish_logit=self.policy.get_reject_logit(recipe),
            reject_label=recipe.reject_label,
        )
        notes = [f"Classes ({len(labels):,}): {format_list(labels)}."]
        if preprocessing and preprocessing.fit == Fit.GLYPH:
            notes.append("Each image's character is centered and scaled as in MNIST; `fit='stretch'` disables that.")
        return PlannedModel(network, config, example, f"; inputs {'x'.join(map(str, example.shape[1:]))}", notes)

    def estimate_epoch_seconds(self, data: DataSplits, sample_seconds: float) -> float:
        """Also decides `cache_features`, on which the estimate depends."""
        epoch_seconds = super().estimate_epoch_seconds(data, sample_seconds)
        if self.can_cache_features:
            defaults = {"cache_features": should_cache_features(self.recipe, epoch_seconds)}
            self.recipe = apply_defaults(self.recipe, defaults, self.request.settings)
        return epoch_seconds * (_CACHED_EPOCH_FRACTION if self.recipe.cache_features else 1)

    def finalize_recipe(
        self, data: DataSplits, model: PlannedModel, cost: Cost, epoch_seconds: float
    ) -> ClassifyRecipe:
        recipe, config, train = self.recipe, model.config, data.splits["train"]
        if self.paper:
            return recipe
        settings, on_gpu = filter_settings(ClassifyRecipe, self.request.settings), self.request.device.type == "cuda"
        max_batch_sizes = (512, 128) if on_gpu else (256, 32)
        workload = ClassifyWorkload(
            sample_count=len(train),
            preprocessing=config.preprocessing,
            epoch_seconds=epoch_seconds,
            max_batch_size=max_batch_sizes[cost.flops >= 1e9],
            has_source=bool(self.request.source),
            has_new_classes=self.has_new_classes,
            pretrained=config.pretrained,
        )
        recipe = build_default_recipe(workload, recipe, settings)
        return apply_defaults(recipe, self.policy.get_recipe_defaults(recipe, config.preprocessing), settings)

    def create_task(self, data: DataSplits, config: ModelConfig, network: nn.Module) -> ClassifyTask:
        _validate_recipe(self.recipe, config, network)
        start_time = time.monotonic() if self.resumed else self.request.start_time
        return ClassifyTask(config, self.recipe, data.splits, network, start_time)

    def _get_model(self) -> NetworkConfig | nn.Module:
        model = self.request.model
        if isinstance(model, NetworkConfig):
            return apply_overrides(model, filter_settings(type(model), self.request.settings))
        return model

    def _list_labels(self) -> list[str]:
        reject_label = self.recipe.reject_label
        if reject_label is not None and reject_label not in self.class_names:
            raise UsageError(f"`reject_label` must be one of {format_list(self.class_names)}, got {reject_label!r}")
        return [name for name in self.class_names if name != reject_label]

    def _apply_paper_recipe(self) -> None:
        name = self.request.recipe
        if name == "paper":
            name = select_policy(self._get_model()).select_paper_recipe(self.class_names)
            logger.info(f"Using the recipe {name}; `recipe` accepts {', '.join(PAPER_RECIPES)}.")
        self.paper = PAPER_RECIPES[name]
        overrides = filter_settings(ClassifyRecipe, self.request.settings)
        self.recipe = apply_overrides(self.paper.recipe, ({"epochs": None} if self.recipe.minutes else {}) | overrides)

    def _should_load_imagenet_weights(self) -> bool:
        request, pretrained = self.request, self.recipe.pretrained
        request.validate_pretrained(pretrained)
        if request.has_weights or not isinstance(request.model, ResNetConfig):
            return bool(pretrained)
        if pretrained or (pretrained is None and not self.paper):
            logger.info("Starting from ImageNet weights.")
            return True
        logger.info("Starting from random weights; `pretrained=True` loads ImageNet's.")
        return False

    def _choose_preprocessing(self, train: Samples, pretrained: bool) -> Preprocessing | None:
        if contains_tensors(train):
            return None
        model, settings, config = self.request.model, self.request.settings, self.policy.config
        if isinstance(model, NetworkConfig):
            channels = config.in_channels if config and "in_channels" in settings else None
        else:
            convolutions = (module.in_channels for module in model.modules() if isinstance(module, nn.Conv2d))
            channels = int(settings.get("in_channels", 0)) or (
                config.in_channels if config else next(convolutions, None)
            )
        overrides = dict(self.paper.inputs) if self.paper else {}
        if pretrained and channels in (None, 3):
            overrides = {**get_pretrained_statistics(config), "fit": "stretch", **overrides}
        if self.request.source:
            overrides = inherit_preprocessing(self.request.source.config, train, channels) or overrides
        overrides |= self.policy.get_preprocessing(train, settings, settings.get("fit", overrides.get("fit")), channels)
        overrides |= filter_settings(Preprocessing, settings)
        max_side = config.max_input_size if config else _CUSTOM_MODULE_SIDE
        return choose_preprocessing(train, max_side, overrides, channels, MIN_PRETRAINED_SIDE if pretrained else 1)

    def _configure_network(self, example: Tensor, class_count: int) -> NetworkConfig:
        config = cast(NetworkConfig, self.request.model)
        if example.ndim != 4:
            raise InputError(f"the Dataset's tensors must be [channels, height, width], got {list(example.shape[1:])}")
        settings = filter_settings(type(config), self.request.settings)
        if not (self.request.source or settings.keys() & {"steps", "widths"}):
            config = config.adapt_to_size((example.shape[2], example.shape[3]))
        from_data = {"num_classes": class_count, "in_channels": example.shape[1]}
        config = apply_overrides(config, from_data | (self.paper.network if self.paper else {}) | settings)
        if (config.num_classes, config.in_channels) != tuple(from_data.values()):
            raise UsageError(
                f"`num_classes` and `in_channels` come from the data ({class_count}, {example.shape[1]}); omit them"
            )
        return config


def _make_example(train: Samples, preprocessing: Preprocessing | None) -> Tensor:
    if preprocessing is None:
        return torch.from_numpy(cast(DatasetItem, train.images[0]).get_tensor())[None]
    return torch.zeros(1, preprocessing.channels, *preprocessing.size)


def _validate_recipe(recipe: ClassifyRecipe, config: ModelConfig, network: nn.Module) -> None:
    if recipe.loss != "cross_entropy":
        if config.architecture != "lenet5":
            raise UsageError(f"`loss={recipe.loss!r}` and levenberg_marquardt require an unchanged lenet5")
        if names := [name for name in ("scribbles", "reject_label", "class_weights") if getattr(recipe, name)]:
            raise UsageError(f"`{names[0]}` requires `loss='cross_entropy'`, got {recipe.loss!r}")
    if recipe.scribbles and config.rubbish_logit is None:
        raise UsageError("`scribbles` requires a reject class: train lenet5, or set `reject_label`")
    for name in ("cache_features", "linear_probe"):
        if getattr(recipe, name) and not (isinstance(network, Classifier) and config.preprocessing):
            raise UsageError(f"`{name}=True` requires a GRCNN or a gated ResNet, and images rather than tensors")
    if recipe.cache_features and (names := [name for name in UNCACHED_SETTINGS if getattr(recipe, name)]):
        raise UsageError(f"`cache_features=True` cannot be combined with `{names[0]}`; omit one of them")


def _load_source(source: SourceModel, network: nn.Module, labels: list[str]) -> tuple[bool, bool]:
    """Return whether `network` now has all features of a pretrained model, and whether any class is new."""
    rows = {name: row for names in (source.config.label_ids, source.config.labels) for row, name in enumerate(names)}
    new_keys = load_source_weights(source, network, rows, labels, _HEAD_KEYS, "classes")
    has_all_features = all(".gate." in key or key in _HEAD_KEYS for key in new_keys)
    return source.config.pretrained and has_all_features, not rows.keys() >= set(labels)


def _match_module_outputs(network: nn.Module, example: Tensor, labels: list[str]) -> list[str]:
    """Numeric labels index a custom module's outputs, even if the data lacks some of them."""
    try:
        with eval_mode(network):
            output_count = network.cpu()(example).shape[1]
    except (RuntimeError, ValueError, AttributeError, IndexError) as error:
        raise UsageError(
            f"the module returns no logits for inputs of {list(example.shape[1:])} ({error}); "
            "set `size` and `in_channels`"
        ) from error
    index_labels = [str(index) for index in range(output_count)]
    if set(labels) <= set(index_labels):
        return index_labels
    if output_count != len(labels):
        raise UsageError(f"the module has {output_count} outputs but the data has {len(labels)} classes")
    return labels
