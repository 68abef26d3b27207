"""The manual is true: its examples run, its links lead somewhere, and it names every option and setting."""

import inspect
import os
import pkgutil
import re
import shutil
import tomllib
from pathlib import Path

import pytest
import timm
import torch
import typer.main
from support import markdown
from support.documents import create_paragraph, render_texts
from support.factories import QUICK, create_perturbed_model, write_shapes
from support.handwriting_data import format_inkml, make_strokes, render_handwriting
from support.hub_cache import cache_repository, cache_resnet_weights
from support.text_data import FONT, render_text, write_lines

import grcnn
from grcnn.classify.auto_config import INPUT_SETTINGS
from grcnn.classify.recipes import ClassifyRecipe
from grcnn.cli.app import app
from grcnn.detect.recipes import DetectRecipe
from grcnn.io.annotations.label_lists import read_label_list
from grcnn.models.registry import ARCHITECTURES, SHIPPED_DIRECTORY, SHIPPED_MODELS
from grcnn.read.generator import GeneratorSettings
from grcnn.read.training.recipes import ReadRecipe

STORED = markdown.ROOT / "tests/data/format1"
COMMANDS = typer.main.get_command(app).commands
OTHER_PROGRAMS = {"curl", "hf", "make", "pip", "python"}
PLACEHOLDERS = {"C": "0.5", "THRESHOLD": "0.5", "READER": "amounts", "TRAINED": "cifar10", "loss=NAME": "loss=forward"}
# The blocks that are files, which the page's commands or a test below then read.
FILES = {
    ("docs/settings.md", "toml"): "mine.toml",
    ("docs/handwriting.md", "toml"): "form.toml",
    ("docs/data.md", ""): "list.csv",
    ("docs/ocr.md", "toml"): "receipt.toml",
}
MODELS = {
    "models/grcnn55": STORED / "classify/run",
    "runs/cells": STORED / "detect/run",
    "cells": STORED / "detect/run/model",
    "runs/mine": SHIPPED_DIRECTORY / "words",
    "start": STORED / "read/run",
    "orand": SHIPPED_DIRECTORY / "amounts",
    "cheque": SHIPPED_DIRECTORY / "amounts",
}
NARROW = {"widths": (32,) * 4, "steps": (1, 2, 1, 1)}


@pytest.fixture(scope="module")
def example_files(tmp_path_factory, trained):
    """A folder with the files, data sets and trained models that the examples name."""
    root = tmp_path_factory.mktemp("manual")
    image_path = write_shapes(root / "pets", 6) / "disc/0.png"
    for name in ("more", "photos"):
        write_shapes(root / name, 1)
    for name in ("photo.jpg", "digit.jpg"):
        shutil.copy(image_path, root / name)
    render_text("exit").save(root / "sign.jpg")
    render_text("exit").save(root / "line.png")
    for name in ("crops", "plates", "fields", "pages"):
        write_lines(root / name, ["12.50"])
    for name in ("val.txt", "test.txt", "train.txt"):
        (root / name).write_text("field.png\t1250\n")
    render_handwriting("1250").save(root / "field.png")
    render_text("").resize((620, 877)).save(root / "scan.png")
    (root / "scans").mkdir()
    for name in ("scan.pdf", "scans/1.png", "receipt.jpg"):
        render_texts(create_paragraph(["Total due today 42.25"])).save(root / name, resolution=200)
    shutil.copytree(root / "scans", root / "receipts")
    (root / "receipts/gt_1.txt").write_text("10,10,200,10,200,40,10,40,Total\n")
    (root / "number.inkml").write_text(format_inkml(make_strokes("17")))
    shutil.copytree(STORED / "detect/data", root / "cells")
    shutil.copytree(STORED / "detect/data", root / "bccd")
    (root / "fonts").mkdir()
    shutil.copy(FONT.path, root / "fonts")
    for name in ("words.txt", "fonts/words.txt", "lexicon_50.txt"):
        (root / name).write_text("exit\n")
    (root / "branches.txt").write_text("0042\n")
    for (page, language), name in FILES.items():
        (root / name).write_text(markdown.get_code(page, language), "utf-8")
    for name, model in (MODELS | {"runs/pets": trained.folder}).items():
        shutil.copytree(model, root / name, dirs_exist_ok=True)
    return root


@pytest.fixture
def working_directory(example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "work"))


def test_every_block_is_of_a_kind_that_is_tested():
    others = [
        (page, kind)
        for page in markdown.PAGES
        for kind, _ in markdown.get_code_blocks(page)
        if kind not in ("python", "sh") and (page, kind) != ("docs/export.md", "python notest")  # see test_end_to_end
    ]
    assert sorted(others) == sorted(FILES)


def test_the_label_list_is_read(working_directory):
    Path("img").mkdir()
    for name in ("1.jpg", "2.jpg"):
        shutil.copy("photo.jpg", Path("img", name))
    assert [entry.label for entry in read_label_list(Path("list.csv"))] == ["cat", "1,50"]


# Python


def check_backbone_gradients(names):
    detector, mask = names["detector"], torch.zeros(1, 64, 64, dtype=torch.uint8)
    detector.transform.min_size, detector.roi_heads.fg_bg_sampler.batch_size_per_image = (64,), 8
    mask[:, 10:40, 10:40] = 1
    target = {"boxes": torch.tensor([[10.0, 10, 40, 40]]), "labels": torch.tensor([1]), "masks": mask}
    sum(detector([torch.rand(3, 64, 64)], [target]).values()).backward()
    masks = names["segmenter"](torch.rand(2, 3, 64, 64))
    masks.square().sum().backward()
    weights = [*detector.backbone.named_parameters(), *names["segmenter"].encoder.named_parameters()]
    return masks.shape == (2, 4, 64, 64) and all(each.grad.any() for key, each in weights if ".gate." in key)


# What a page says of its results, given the names that its code defined. A page without an entry has only to run.
CLAIMS = {
    "README.md": lambda names: names["run"].history and names["network"].num_classes == 10,
    "docs/classify.md": lambda names: names["classifier"].labels == ["bar", "cross", "disc"],
    "docs/export.md": lambda names: grcnn.load(names["file"]).labels[0] == "airplane",
    "docs/gtn-tutorial.md": lambda names: names["before"] < 0.2 and names["after"] >= 0.9,
    "docs/gtn.md": lambda names: (
        (names["best"].text, names["best"].spans) == ("cab", [(0, 2), (2, 3), (4, 5)]) and names["logits"].grad.any()
    ),
    "docs/inspect.md": lambda names: (names["gates"].shape, names["index"].shape) == ((4, 2, 128, 8, 8), (3, 128)),
    "docs/pen.md": lambda names: names["result"].text == "17",
    "docs/performance.md": lambda names: len(names["logits"]) == len(names["batch"]),
    "docs/pretrained.md": lambda names: (names["network"].is_pretrained, names["network"].num_classes) == (True, 10),
    "docs/read.md": lambda names: names["result"].text == "exit",
    "docs/timm.md": check_backbone_gradients,
    "docs/word-generator.md": lambda names: names["images"].shape[:2] == (64, 32),
}


@pytest.fixture
def small_budgets(monkeypatch):
    train, accelerate, create_model = grcnn.train, grcnn.accelerate, timm.create_model

    def train_briefly(model=None, minutes=None, epochs=None, settings=None, **options):
        return train(model, epochs=1, settings=({} if model else QUICK) | (settings or {}), **options)

    def narrow(name, **options):
        return create_model(name, **options | (NARROW if name in ARCHITECTURES else {}))

    monkeypatch.setattr(grcnn, "train", train_briefly)
    monkeypatch.setattr(grcnn, "accelerate", lambda *arguments: accelerate(*arguments, compile=False))
    monkeypatch.setattr(timm, "create_model", narrow)


@pytest.mark.parametrize(
    "page", sorted({*CLAIMS, *(page for page in markdown.PAGES if markdown.get_code(page, "python"))})
)
def test_the_python_runs(page, working_directory, small_budgets, request):
    source, names = markdown.get_code(page, "python"), {}
    if "import " not in source:  # a fragment
        batch = torch.zeros(2, 3, 16, 16)
        names = {
            "grcnn": grcnn,
            "network": create_perturbed_model("grcnn_tiny", **QUICK),
            "example_batch": batch,
            "batch": batch,
        }
    if 'out="runs/pets"' in source:
        shutil.rmtree("runs/pets")
    if "pretrained=True" in source:
        request.getfixturevalue("resnet_weights")
    with torch.random.fork_rng():
        exec(compile(source, page, "exec"), names)
    assert page not in CLAIMS or CLAIMS[page](names)


@pytest.fixture
def resnet_weights():
    with cache_resnet_weights("resnet50"):
        yield


# Commands


def get_grcnn_arguments(words):
    """What follows `grcnn`, which torchrun may come before."""
    return [PLACEHOLDERS.get(word, word) for word in words[words.index("grcnn") + 1 :]]


def remove_options(arguments, *options):
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if word not in options and before not in options]


def assert_parses(command, arguments):
    result = command(*arguments, "--help")
    assert result.returncode == 0, (arguments, result.stderr)


def assert_would_train(command, arguments):
    """A run checks its model, recipe and settings, and only then looks for its data."""
    result = command(*remove_options(arguments, "--data", "--out"), "--data", "absent", "--out", "new")
    assert "absent: no such" in result.stderr, (arguments, result.stderr)


@pytest.mark.parametrize("page", [page for page in markdown.PAGES if markdown.get_code(page, "sh")])
def test_the_commands_run(page, working_directory, command):
    with cache_repository("you/pets") as repository:
        shutil.copytree("runs/pets/model", repository, dirs_exist_ok=True)
        for words in markdown.iter_shell_commands(page):
            if words[0] in OTHER_PROGRAMS:
                continue
            arguments = get_grcnn_arguments(words)
            if arguments[0] in ("train", "study") and "--resume" not in arguments:
                assert_would_train(command, arguments)
            elif arguments[0] in ("bench", "import", "serve") or "hands=mnist,pendigits" in arguments:
                assert_parses(
                    command, arguments
                )  # they take minutes, never return, or need files that have to be downloaded
            else:
                result = command(*arguments, *(("--count", 2) if arguments[0] == "generate" else ()))
                assert result.returncode == 0, (arguments, result.stderr)


def test_commands_within_the_text_are_right(working_directory, command):
    for arguments in (
        get_grcnn_arguments(words) for page in markdown.PAGES for words in markdown.get_inline_commands(page)
    ):
        (assert_would_train if arguments[0] == "train" else assert_parses)(command, arguments)


def test_advice_to_install_names_real_packages():
    """The project's own name is on no registry, and its extras can be had by name only in a clone."""
    project = tomllib.loads(markdown.read_page("pyproject.toml"))["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    packages = {re.match(r"[\w-]+", requirement)[0] for group in groups for requirement in group} - {"grcnn"}
    sources = [path.read_text("utf-8") for path in (markdown.ROOT / "src").rglob("*.py")]
    advised = [name for text in sources for name in re.findall(r"pip install '?([\w-]+)", text)]
    assert advised and set(advised) <= packages


# Links and the reference


@pytest.mark.parametrize("page", markdown.PAGES)
def test_links_resolve(page):
    for link in markdown.get_links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = os.path.normpath(Path(page).parent / path) if path else page
            assert (markdown.ROOT / target).exists(), link
            assert not anchor or anchor in markdown.get_anchors(target), link


def get_options(name):
    return {option: parameter for parameter in COMMANDS[name].params for option in parameter.opts if option[0] == "-"}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_each_commands_options_and_its_function_takes_them(name):
    reference = markdown.read_page("docs/reference.md").splitlines()
    rows = "".join(line for line in reference if re.match(rf"\| \[?`{name}`", line))
    if "the grammars" in rows:
        rows += next(line for line in reference if line.startswith("| The grammars"))
    assert set(re.findall(r"--[a-z][\w-]*", rows)) == set(get_options(name))

    function = pkgutil.resolve_name("grcnn." + re.search(r"\| `([\w.]+)\(", rows)[1])
    keywords = inspect.signature(function).parameters
    for option, parameter in get_options(name).items():
        keyword = {"--from": "init_from", "--set": "settings"}.get(option, option[2:].replace("-", "_"))
        if option in ("--json", "--plot") or (("options" in keywords or name == "ocr") and keyword not in keywords):
            continue
        default = keywords[keyword].default
        if parameter.default and not parameter.required:
            as_typed = ",".join(map(str, default)) if isinstance(default, tuple) else default
            assert parameter.default in (default, as_typed), option


def test_the_reference_has_every_function_and_every_result_with_its_fields():
    reference = markdown.read_page("docs/reference.md")
    assert [name for name in grcnn.__all__ if not re.search(rf"`(grcnn\.)?{name}\b", reference)] == []
    results = reference.partition("## Results")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*)", results, re.MULTILINE)
    assert len(rows) == 7
    for name, row in rows:
        kind, named = getattr(grcnn, name), re.findall(r"`(\w+)", re.sub(r"\([^)]*\)", "", row))
        assert [field for field in named if not (field in kind.__annotations__ or hasattr(kind, field))] == []


def test_every_setting_and_architecture_is_documented():
    text = "".join(markdown.read_page(page) for page in markdown.PAGES if page.startswith("docs/"))
    networks = [field for entry in ARCHITECTURES.values() for field in entry.config.__struct_fields__]
    names = [*ClassifyRecipe.__struct_fields__, *INPUT_SETTINGS, *networks, *ARCHITECTURES, *SHIPPED_MODELS]
    names += [*ReadRecipe.__struct_fields__, *GeneratorSettings.__struct_fields__, *DetectRecipe.__struct_fields__]
    assert [name for name in names if f"`{name}`" not in text] == []
