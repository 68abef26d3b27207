"""A checkpoint's `config.json`: all that is needed to use its weights."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec

from grcnn.errors import InputError
from grcnn.transforms.preprocessing import Fit, Preprocessing
from grcnn.utils.bloom_filter import BloomFilter
from grcnn.utils.text import read_text

FORMAT_VERSION = 1
MODEL_DIRECTORY = "model"  # inside a run directory
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
_MAX_JSON_BYTES = 100_000_000


class TaskName(StrEnum):
    """The values that `config.json` stores as `task`."""

    CLASSIFY = "classify"
    READ = "read"
    DETECT = "detect"
    DETECT_TEXT = "detect_text"


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: Annotated[int, msgspec.Meta(ge=1)] = FORMAT_VERSION


Coefficient = Annotated[float, msgspec.Meta(ge=-100, le=100)]


class LanguageModel(msgspec.Struct, frozen=True, kw_only=True):
    """A recognizer's character n-gram model; `read.decoding.char_ngram` defines the encoding of `ngrams`."""

    ngrams: bytes
    ignore_case: bool = False
    scale: Annotated[float, msgspec.Meta(ge=0, le=100)] = 1.0  # multiplies `lm_weight`
    character_bonus: Coefficient = 2.0  # nats subtracted from each character's penalty
    # It chooses only among labels that are at least this fraction as probable as their frame's best.
    min_label_ratio: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.01


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    """A recognizer's Platt scaling: sigmoid(slope * logit(confidence) + length_slope * log(length) + intercept)."""

    slope: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1.0
    length_slope: Coefficient = 0.0
    intercept: Coefficient = 0.0
    min_confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5  # the default rejection threshold


class ModelConfig(Versioned, frozen=True, kw_only=True):
    task: str
    architecture: str | None  # None: a custom module
    network: dict[str, Any]  # every setting of the architecture
    preprocessing: Preprocessing | None  # None: trained on tensors that the user prepared
    labels: list[str]
    label_ids: list[str] = []  # other names for the labels, such as ImageNet's WordNet ids
    pretrained: bool = False  # it, or its backbone, started from ImageNet's or other trained weights
    # Logit of the reject class, which represents none of the labels when confidences are computed.
    rubbish_logit: Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)] | None = None
    reject_label: str | None = None  # the name of the reject class in the training data
    amounts: str | None = None  # the default convention of a recognizer of amounts
    held_out: list[list[str]] = []  # for each unsplit dataset, digests of the images kept for validation
    training_filters: list[BloomFilter] = []  # digests of all training images: of each earlier run, then of this one
    trained_on: list[str] = []  # in checkpoints without `training_filters`, digests of some training images
    # Character n-gram counts of a recognizer's training words.
    spelling: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=2**62)]] = {}
    language_model: LanguageModel | None = None  # replaces `spelling`
    calibration: Calibration | None = None

    @property
    def takes_strokes(self) -> bool:
        return self.preprocessing is not None and self.preprocessing.fit == Fit.PEN


def require_regular_file(path: Path) -> Path:
    """Reject pipes and devices, which an untrusted directory may link to and which never end."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path, or restore it from a copy")
    return path


def read_versioned[V: Versioned](path: Path, struct_type: type[V]) -> V:
    return decode_versioned(read_text(require_regular_file(path), _MAX_JSON_BYTES), struct_type, path)


def decode_versioned[V: Versioned](text: str, struct_type: type[V], path: object) -> V:
    try:
        version = msgspec.json.decode(text, type=Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: format {version} is newer than this grcnn reads ({FORMAT_VERSION}); upgrade grcnn"
            )
        return msgspec.json.decode(text, type=struct_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: corrupt or not grcnn's ({error}); restore it from a copy") from error
