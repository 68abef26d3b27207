"""The training settings of a text detector."""

from typing import Annotated

from msgspec import Meta

from grcnn.engine.recipe import Count, Fraction, Recipe


class TextDetectionRecipe(Recipe, frozen=True, kw_only=True):
    batch_size: Count = 8
    momentum: Fraction = 0.9
    adam_ratio: Annotated[float, Meta(gt=0)] = 0.2
    clip_norm: Annotated[float, Meta(gt=0)] | None = 2.0
    warmup_steps: Annotated[int, Meta(ge=0)] = 20

    crop_size: Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] = 320
    quarter_turn_probability: Annotated[float, Meta(ge=0, le=1)] = 0.3
    validation: Fraction | None = None  # the held-out fraction; None: 0.1 if the data has no other split

    # For the data source `generated`. The last four are those of `PageGeneratorSettings`.
    generated: Count = 1000  # images in an epoch
    fonts: tuple[str, ...] = ()
    backgrounds: tuple[str, ...] = ()
    text_files: tuple[str, ...] = ()
    handwritten_lines: tuple[str, ...] = ()
    scene_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.5
