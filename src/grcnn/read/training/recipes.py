"""Recipes for text recognizers: the default, which depends on the data's size, and the paper's."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from grcnn.engine.recipe import Count, Fraction, NonNegative, Recipe, select_default_epochs
from grcnn.errors import UsageError
from grcnn.models.configs.recognition import AsterConfig, InkConfig, RecognizerConfig
from grcnn.read.generator import GeneratorSettings


class ReadRecipe(Recipe, frozen=True, kw_only=True):
    batch_size: Count = 64
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 0.01
    clip_norm: float | None = 20.0
    compile: bool | None = False  # each width would trigger a recompilation

    loss: Literal["discriminative_forward", "forward", "discriminative_viterbi", "viterbi"] = "discriminative_forward"
    unlabelled: str | None = None  # the characters that labels omit
    amounts: str | None = None  # the convention that the model reads by default
    spelling: bool | None = None  # whether to store a character language model of the word lists
    variation: NonNegative = 1.0  # the augmentation strength for labeled crops
    generated: Count = 20_000  # generated images in an epoch
    generator: GeneratorSettings = GeneratorSettings()

    validation: Fraction | None = None  # the fraction held out; None: a tenth, if the data has no other split
    validate_on: tuple[str, ...] = ()  # data sets that are the validation split, whole
    skip_unreadable: bool = False  # skip corrupt training images, as Synth90k needs
    memory_mb: NonNegative = 2000  # larger data sets are decoded batch by batch


def create_default_recipe(
    recipe: ReadRecipe, settings: Mapping[str, Any], sample_count: int, epoch_seconds: float, *, fine_tuning: bool
) -> ReadRecipe:
    """`recipe` holds the caller's `settings`; select the batch size, rate and epochs that they omit."""
    default_batch_size = min(64, max(16, 2 ** round(math.log2(sample_count / 50))))
    batch_size = recipe.batch_size if "batch_size" in settings else default_batch_size
    learning_rate = Recipe(optimizer=recipe.optimizer).peak_lr
    if recipe.optimizer != "adadelta":
        learning_rate *= math.sqrt(min(1, batch_size * recipe.accumulate_batches / 256)) * (0.5 if fine_tuning else 1)
    epochs = None if recipe.minutes else recipe.epochs or select_default_epochs(epoch_seconds)
    return replace(recipe, batch_size=batch_size, lr=recipe.lr or round(learning_rate, 6), epochs=epochs)


_CRNN = ReadRecipe(
    batch_size=128,
    optimizer="adadelta",
    lr=1.0,
    momentum=0.9,
    weight_decay=0.0,
    clip_norm=None,
    schedule="constant",
    warmup_steps=0,
    variation=0.0,
)
_ASTER = replace(_CRNN, batch_size=64, schedule="step", milestones=(0.6, 0.8))


def create_paper_recipe(network: RecognizerConfig, sample_count: int) -> tuple[ReadRecipe, tuple[int, int]]:
    """Return the recipe and its input size. The paper's 300,000 or 1,000,000 steps are rounded up to epochs."""
    if isinstance(network, InkConfig):
        raise UsageError("the paper gives no recipe for this model; omit `recipe`, and see `backbone='lenet5'`")
    recipe, steps, size = (_ASTER, 1e6, (64, 256)) if isinstance(network, AsterConfig) else (_CRNN, 3e5, (32, 100))
    return replace(recipe, epochs=math.ceil(steps * recipe.batch_size / sample_count)), size
