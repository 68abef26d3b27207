"""The training defaults that differ between print, handwriting, pen strokes and whole cheques."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grcnn.errors import UsageError
from grcnn.models.configs.recognition import REGION_SIZE, ChequeConfig, InkConfig, PenConfig, RecognizerConfig
from grcnn.models.model_config import ModelConfig
from grcnn.read.decoding.grammars import create_amount_format
from grcnn.read.decoding.rejection import parse_amount
from grcnn.read.metrics import has_punctuation, select_punctuation
from grcnn.read.training.recipes import ReadRecipe
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.logging import logger

_TYPICAL_ASPECT_RATIO = 3.5
_MIN_AMOUNT_FRACTION = 0.9  # of the labels, for a fine-tuned model to keep its source's amount grammar


class TrainingContext(NamedTuple):
    overrides: Mapping[str, Any]  # the caller's settings
    labels: Sequence[str]  # of the training images, excluding generated ones
    alphabet: Sequence[str]
    source: ModelConfig | None  # of the model to fine-tune
    builds_network: bool  # false for a custom module


class Modality(ABC):
    pass_count = 1  # of the network, for each sample
    overhead_seconds = 0.0  # for each sample, outside the network

    @abstractmethod
    def validate(self, network: Any, recipe: ReadRecipe) -> None:
        """Raise `UsageError` if `recipe` cannot train `network`."""

    @abstractmethod
    def get_default_settings(self, context: TrainingContext) -> dict[str, Any]:
        """Return the settings that apply unless `context.overrides` replaces them."""

    def get_typical_shape(self, preprocessing: Preprocessing) -> tuple[int, int, int]:
        return preprocessing.channels, preprocessing.size[0], preprocessing.compute_width(1, _TYPICAL_ASPECT_RATIO)


class Print(Modality):
    def validate(self, network: Any, recipe: ReadRecipe) -> None:
        if recipe.unlabelled or recipe.loss != ReadRecipe().loss:
            raise UsageError("loss and unlabelled apply only to sdnn, segmenter, cheque and pen")

    def get_default_settings(self, context: TrainingContext) -> dict[str, Any]:
        return {"spelling": not context.labels}


class Ink(Modality):
    """Handwriting and pen strokes."""

    overhead_seconds = 0.001  # with such small networks, rendering and graph losses dominate

    def __init__(self, *, infers_unlabelled: bool) -> None:
        self._infers_unlabelled = infers_unlabelled

    def validate(self, network: InkConfig, recipe: ReadRecipe) -> None:
        if network.backbone != "lenet5" and not recipe.loss.startswith("discriminative"):
            raise UsageError(f"the {recipe.loss} loss has no minimum without fixed codes; add `backbone='lenet5'`")

    def get_default_settings(self, context: TrainingContext) -> dict[str, Any]:
        defaults, punctuation = {}, select_punctuation(context.alphabet)
        if "amounts" not in context.overrides and context.source and _still_reads_amounts(context, context.source):
            logger.info(
                "Like its source, the model will reject what is no amount (the setting amounts=none reads any text)."
            )
            defaults["amounts"] = context.source.amounts
        lacks_punctuation = punctuation and context.labels and not has_punctuation(context.labels)
        if self._infers_unlabelled and lacks_punctuation and "unlabelled" not in context.overrides:
            logger.info(
                f"No label has any of {punctuation}, so images may have them anywhere (`unlabelled=''` forbids it)."
            )
            defaults["unlabelled"] = punctuation
        return defaults


class Cheque(Modality):
    pass_count, overhead_seconds = 30, 0.04

    def validate(self, network: Any, recipe: ReadRecipe) -> None:
        if recipe.loss != ReadRecipe().loss:
            raise UsageError(f"cheque compares regions by their probabilities, so loss cannot be {recipe.loss}")

    def get_default_settings(self, context: TrainingContext) -> dict[str, Any]:
        """If the source recognizes handwriting and has every character, only the locator is trained."""
        defaults = {"batch_size": 4, "generated": 1000, "amounts": "any"}
        defaults["unlabelled"], source = select_punctuation(context.alphabet), context.source
        if not (context.builds_network and source and "reader" in source.network) or source.takes_strokes:
            return defaults
        defaults |= {name: value for name, value in source.network.items() if name in InkConfig.__struct_fields__}
        if not set(source.labels).issuperset(context.alphabet):
            return defaults | {"train_reader": True}
        learning_rate = {} if context.overrides.keys() & {"train_reader", "optimizer"} else {"lr": 0.015}
        return defaults | learning_rate | {"train_reader": False}

    def get_typical_shape(self, preprocessing: Preprocessing) -> tuple[int, int, int]:
        return 2, *REGION_SIZE


def get_modality(network: RecognizerConfig) -> Modality:
    match network:
        case ChequeConfig():
            return Cheque()
        case InkConfig():
            return Ink(infers_unlabelled=not isinstance(network, PenConfig))
    return Print()


def _still_reads_amounts(context: TrainingContext, source: ModelConfig) -> bool:
    if not (amounts := create_amount_format(source.amounts)):
        return False
    if not context.labels:
        return set(source.labels).issuperset(context.alphabet)
    amount_count = sum(parse_amount(label, amounts) is not None for label in context.labels)
    return amount_count >= _MIN_AMOUNT_FRACTION * len(context.labels)
