"""Names and values that stored files depend on. `data/pinned.json` was recorded by release 0.1.0."""

import hashlib
import json
from pathlib import Path

import pytest

import grcnn
from grcnn.classify.recipes import ClassifyRecipe
from grcnn.detect.recipes import DetectRecipe
from grcnn.models.checkpoint import SkipWeightInit
from grcnn.models.registry import ARCHITECTURES
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.generator.font_files import get_bundled_font_directory
from grcnn.read.training.recipes import ReadRecipe

PINNED = json.loads((Path(__file__).parent / "data/pinned.json").read_text())
RECIPES = {"classify": ClassifyRecipe, "read": ReadRecipe, "detect": DetectRecipe, "generator": GeneratorSettings}


@pytest.mark.parametrize("architecture", PINNED["state_dicts"])
def test_state_dict_keys_and_shapes_are_unchanged(architecture):
    with SkipWeightInit():
        state = grcnn.create_model(architecture).state_dict()
    shapes = json.dumps({key: list(tensor.shape) for key, tensor in state.items()})
    assert hashlib.sha256(shapes.encode()).hexdigest()[:16] == PINNED["state_dicts"][architecture]


@pytest.mark.parametrize(("architecture", "keys"), PINNED["architecture_settings"].items())
def test_architecture_setting_keys_still_exist(architecture, keys):
    assert set(keys.split()) <= set(ARCHITECTURES[architecture].config.__struct_fields__)


@pytest.mark.parametrize(("recipe", "keys"), PINNED["recipe_settings"].items())
def test_recipe_setting_keys_still_exist(recipe, keys):
    assert set(keys.split()) <= set(RECIPES[recipe].__struct_fields__)


def test_word_generator_output_is_unchanged(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("a\nto\ncat\ndoor\nhouse\nwindow\nkitchen\nmountain\ntelephone\nstrawberry\n")
    fonts = tuple(str(get_bundled_font_directory() / name) for name in ("DejaVuSans.ttf", "DejaVuSerif-Bold.ttf"))
    images, labels = WordGenerator(GeneratorSettings(fonts=fonts, word_lists=(str(words),))).batch(0, 8, 32, 3)
    assert images.shape == (8, 32, 64, 3)
    assert labels == ["820", "YIOE", "CAT", "CAT", "TO", "To", "ok18!", "YKC"]
    # Recorded by 0.1.0. The tolerance allows for another FreeType version.
    expected_means = [138.4, 102.2, 92.7, 189.0, 104.8, 196.3, 108.1, 135.2]
    assert images.mean((1, 2, 3)).tolist() == pytest.approx(expected_means, abs=1)
