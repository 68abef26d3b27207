"""The architecture-specific decisions of run planning. Only LeNet-5 departs from the defaults."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict
from torch import Tensor, nn

from grcnn.classify.auto_config import are_glyphs
from grcnn.classify.recipes import ClassifyRecipe, select_paper_recipe
from grcnn.datasets.samples import Samples
from grcnn.errors import UsageError
from grcnn.models.backbones.lenet.network import LeNet5
from grcnn.models.configs.backbones import LeNetConfig, NetworkConfig
from grcnn.transforms.preprocessing import Fit, Preprocessing


class ModelPolicy:
    def __init__(self, config: NetworkConfig | None) -> None:
        self.config = config  # None for a custom module

    def select_paper_recipe(self, labels: list[str]) -> str:
        return select_paper_recipe(asdict(self.config) if self.config else {}, labels)

    def get_preprocessing(
        self, samples: Samples, settings: Mapping[str, Any], fit: str | None, channels: int | None
    ) -> dict[str, Any]:
        """Return the preprocessing settings that the architecture requires."""
        return {}

    def prepare_network(self, network: nn.Module, example: Tensor, labels: list[str]) -> None:
        """Check the input `example` and adapt `network` to `labels`."""

    def get_reject_logit(self, recipe: ClassifyRecipe) -> float | None:
        return None if recipe.reject_label is None else 0.0

    def get_recipe_defaults(self, recipe: ClassifyRecipe, preprocessing: Preprocessing | None) -> dict[str, Any]:
        return {}


class LeNetPolicy(ModelPolicy):
    config: LeNetConfig

    def select_paper_recipe(self, labels: list[str]) -> str:
        return "paper-mnist"

    def get_preprocessing(
        self, samples: Samples, settings: Mapping[str, Any], fit: str | None, channels: int | None
    ) -> dict[str, Any]:
        """Characters get the paper's normalization, without which small data sets are not learned."""
        if "size" in settings:
            raise UsageError(f"lenet5 requires 32x32 inputs, got `size={settings['size']}`; omit it")
        if fit == Fit.GLYPH or (fit is None and are_glyphs(samples)):
            return self.config.get_glyph_preprocessing(channels or 1)
        return {"size": self.config.size}

    def prepare_network(self, network: nn.Module, example: Tensor, labels: list[str]) -> None:
        if example.shape[2:] != self.config.size:
            raise UsageError(f"lenet5 requires 32x32 inputs, but the Dataset's are {list(example.shape[2:])}")
        if isinstance(network, LeNet5):
            network.output.relabel(labels)

    def get_reject_logit(self, recipe: ClassifyRecipe) -> float:
        return -self.config.reject_above / self.config.temperature

    def get_recipe_defaults(self, recipe: ClassifyRecipe, preprocessing: Preprocessing | None) -> dict[str, Any]:
        """Label smoothing would keep F6 away from the output codes."""
        has_scribbles = preprocessing and preprocessing.fit == Fit.GLYPH and recipe.loss == "cross_entropy"
        return {"label_smoothing": 0.0, "scribbles": 0.04 if has_scribbles else 0.0}


def select_policy(model: NetworkConfig | nn.Module) -> ModelPolicy:
    config = getattr(model, "config", model)
    if isinstance(config, LeNetConfig):
        return LeNetPolicy(config)
    return ModelPolicy(config if isinstance(config, NetworkConfig) else None)
