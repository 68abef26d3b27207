"""Selects a recognizer's data, alphabet, preprocessing, network and recipe before the first training step."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec
import numpy as np
import torch
from torch import nn

from grcnn.datasets.splits import DataSplits
from grcnn.engine.fine_tuning import load_source_weights
from grcnn.engine.planner import PlannedModel, RunPlanner
from grcnn.errors import InputError, UsageError
from grcnn.models.backbones.lenet.network import RadialBasis
from grcnn.models.configs.recognition import REJECT_CHARACTER, RecognizerConfig
from grcnn.models.factory import build_network
from grcnn.models.model_config import LanguageModel, ModelConfig, TaskName
from grcnn.read.batching import append_segment_channel
from grcnn.read.decoding.char_ngram import build_word_list_model, predicts_texts
from grcnn.read.decoding.grammars import create_amount_format
from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.factory import Generator
from grcnn.read.generator.vocabulary import read_word_lists
from grcnn.read.training.modalities import TrainingContext, get_modality
from grcnn.read.training.recipes import ReadRecipe, create_default_recipe, create_paper_recipe
from grcnn.read.training.sources import read_data, resolve_recipe_paths
from grcnn.read.training.task import ReadTask
from grcnn.runtime.cost_model import Cost
from grcnn.transforms.preprocessing import Fit, Preprocessing
from grcnn.utils.settings import apply_overrides, filter_settings
from grcnn.utils.text import normalize_label

_GPU_GENERATED_COUNT = 500_000  # the loader's workers restart, and render their glyphs again, in each epoch
_BLANK = ""  # the name of label 0


class ReadPlanner(RunPlanner[ReadRecipe]):
    recipe_type = ReadRecipe
    _generator: Generator | None
    _settings: Mapping[str, Any]  # the caller's, over the defaults that depend on the data

    @property
    def _custom_network(self) -> nn.Module | None:
        return self.request.model if isinstance(self.request.model, nn.Module) else None

    @property
    def _requested_config(self) -> RecognizerConfig:
        return cast(RecognizerConfig, getattr(self._custom_network, "config", self.request.model))

    def list_setting_names(self) -> list[str]:
        network_fields = () if self._custom_network else self._requested_config.__struct_fields__
        return [name for name in (*GeneratorSettings.__struct_fields__, *network_fields) if name != "num_classes"]

    def create_recipe(self) -> ReadRecipe:
        config = self._requested_config
        if (draw := self.request.settings.get("draw", config.generator_mode)) != config.generator_mode:
            raise UsageError(f"draw must be {config.generator_mode} for this model, got {draw}; see `grcnn generate`")
        self._settings = {**self.request.settings, "draw": draw}
        recipe = _override_recipe(ReadRecipe(), self._settings)
        get_modality(config).validate(apply_overrides(config, filter_settings(type(config), self._settings)), recipe)
        return recipe

    def read_data(self, data: Any) -> DataSplits:
        splits, self._generator = read_data(data, self)
        return splits

    def build_model(self, data: DataSplits) -> PlannedModel:
        request, custom, network_config = self.request, self._custom_network, self._requested_config
        alphabet, modality = self._select_alphabet(data), get_modality(network_config)
        if custom and network_config.num_classes != len(alphabet):
            count = network_config.num_classes
            raise UsageError(f"the module reads {count} characters, but the alphabet has {len(alphabet)}")
        context = TrainingContext(request.settings, data.splits["train"].labels, alphabet, self.parent, custom is None)
        device_defaults = {} if request.device.type == "cpu" else {"generated": _GPU_GENERATED_COUNT}
        self._settings = settings = {**device_defaults, **modality.get_default_settings(context), **self._settings}
        overrides = filter_settings(type(network_config), settings) | {"num_classes": len(alphabet)}
        network_config = apply_overrides(network_config, overrides)
        self.recipe = _override_recipe(ReadRecipe(), settings)
        preprocessing = build_preprocessing(network_config, network_config.min_input_size, network_config.fit)
        if self.parent and self.parent.preprocessing:
            preprocessing = msgspec.structs.replace(preprocessing, width_growth=self.parent.preprocessing.width_growth)
        if request.recipe == "paper":
            recipe, size = create_paper_recipe(network_config, self._count_samples(data))
            self.recipe = _override_recipe(recipe, ({"epochs": None} if "minutes" in settings else {}) | settings)
            preprocessing = build_preprocessing(network_config, size, Fit.STRETCH)

        config = ModelConfig(
            task=TaskName.READ,
            architecture=request.architecture,
            network=msgspec.structs.asdict(network_config),
            preprocessing=preprocessing,
            labels=alphabet,
            amounts=self.recipe.amounts if create_amount_format(self.recipe.amounts) else None,
            language_model=self._select_language_model(data.splits["train"].labels),
        )
        torch.manual_seed(self.recipe.seed)
        network = custom or build_network(network_config)
        self._initialize_labels(network, alphabet)
        shape = modality.get_typical_shape(preprocessing)
        example = torch.from_numpy(append_segment_channel(np.zeros((1, *shape), np.float32), network_config))
        generated = f"; {self.recipe.generated:,} generated in each epoch" if self._generator else ""
        notes = [f"Alphabet ({len(alphabet):,}): {''.join(alphabet[:200])}"]
        return PlannedModel(network, config, example, f"{generated}; inputs {shape[1]} pixels high", notes)

    def estimate_epoch_seconds(self, data: DataSplits, sample_seconds: float) -> float:
        modality = get_modality(self._requested_config)
        return self._count_samples(data) * (sample_seconds * modality.pass_count + modality.overhead_seconds)

    def finalize_recipe(self, data: DataSplits, model: PlannedModel, cost: Cost, epoch_seconds: float) -> ReadRecipe:
        if self.request.recipe != "default":
            return self.recipe
        sample_count, fine_tuning = self._count_samples(data), bool(self.request.source)
        return create_default_recipe(self.recipe, self._settings, sample_count, epoch_seconds, fine_tuning=fine_tuning)

    def create_task(self, data: DataSplits, config: ModelConfig, network: nn.Module) -> ReadTask:
        if self.resumed and self._generator and not set(config.labels).issuperset(self._generator.alphabet):
            raise InputError("the generator's word_lists have changed; restore them, or start anew with `init_from`")
        return ReadTask(config, cast(RecognizerConfig, network.config), self.recipe, data.splits, self._generator)

    def _select_language_model(self, labels: Sequence[str]) -> LanguageModel | None:
        """The generator's words give one. Otherwise the source's is kept, if `labels` are in its language."""
        if self.recipe.spelling and self._generator:
            words = read_word_lists(self.recipe.generator)
            return build_word_list_model(words) if words else None
        model = self.parent.language_model if self.parent and self.request.settings.get("spelling") is None else None
        return model if model and predicts_texts(model, labels) else None

    def _count_samples(self, data: DataSplits) -> int:
        return len(data.splits["train"]) + (self.recipe.generated if self._generator else 0)

    def _select_alphabet(self, data: DataSplits) -> list[str]:
        """Return the `alphabet` setting; else the characters of the source model, the generator and the labels."""
        generated = self._generator.alphabet if self._generator else ""
        if fixed := self.recipe.generator.alphabet:
            return sorted(set(normalize_label(fixed)) | ({REJECT_CHARACTER} & set(generated)))
        characters = {*generated, *(self.parent.labels if self.parent else ())}
        for samples in (data.splits["train"], *data.held_out):
            characters.update(*samples.labels)
        if not characters:
            raise InputError("every training label is empty; write each image's text after its path")
        return sorted(characters)

    def _initialize_labels(self, network: Any, alphabet: list[str]) -> None:
        """Set LeNet-5's character codes, and load the source model's weights for the characters that it has."""
        labels, source = [_BLANK, *alphabet], self.request.source
        for layer in (module for module in network.modules() if isinstance(module, RadialBasis)):
            layer.relabel(labels)
        if source:
            rows = {name: row for row, name in enumerate([_BLANK, *source.config.labels])}
            load_source_weights(source, network, rows, labels, network.label_keys, "characters")


def build_preprocessing(network: RecognizerConfig, size: tuple[int, int], fit: Fit) -> Preprocessing:
    if network.in_channels not in network.channel_counts:
        expected = " or ".join(map(str, network.channel_counts))
        raise UsageError(f"in_channels must be {expected} for this model, got {network.in_channels}")
    mean, std = ((value,) * network.in_channels for value in network.mean_and_std)
    return Preprocessing(size=size, fit=fit, mean=mean, std=std)


def _override_recipe(defaults: ReadRecipe, settings: Mapping[str, Any]) -> ReadRecipe:
    generator = apply_overrides(GeneratorSettings(), filter_settings(GeneratorSettings, settings))
    overrides = filter_settings(ReadRecipe, settings) | {"generator": generator}
    return resolve_recipe_paths(apply_overrides(defaults, overrides))
