"""The structs whose fields are settings. The type of a field decides how `KEY=VALUE` is parsed."""

from msgspec import Struct

from grcnn.classify.recipes import ClassifyRecipe
from grcnn.detect.recipes import DetectRecipe
from grcnn.detect_text.recipes import TextDetectionRecipe
from grcnn.models.registry import ARCHITECTURES
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.training.recipes import ReadRecipe
from grcnn.transforms.preprocessing import Preprocessing

SETTING_TYPES: tuple[type[Struct], ...] = (
    ClassifyRecipe,
    DetectRecipe,
    ReadRecipe,
    TextDetectionRecipe,
    GeneratorSettings,
    Preprocessing,
    *{type(architecture.config) for architecture in ARCHITECTURES.values()},
)
