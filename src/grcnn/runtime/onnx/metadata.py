"""The metadata of an exported file, which holds everything that a predictor needs besides the graph."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from grcnn.errors import InputError, UsageError
from grcnn.models.model_config import ModelConfig, decode_versioned, require_regular_file
from grcnn.utils.text import read_bytes

ONNX_SUFFIX = ".onnx"
_CONFIG_KEY, _PRECISION_KEY, _PART_PREFIX = "grcnn.config", "grcnn.precision", "grcnn.part."
_END_TO_END_KEY = "grcnn.end_to_end"
_MAX_BYTES = 2**31 - 1  # protobuf's limit


class Metadata(NamedTuple):
    config: ModelConfig
    parts: Mapping[str, bytes]  # further graphs, which a beam search calls step by step
    needs_float32: bool

    def to_entries(self, *, end_to_end: bool = False) -> dict[str, str]:
        """`labels` and `preprocessing` repeat parts of the config, for other programs."""
        values = {_CONFIG_KEY: self.config, "labels": self.config.labels, "preprocessing": self.config.preprocessing}
        return (
            {key: msgspec.json.encode(value).decode() for key, value in values.items()}
            | {_PRECISION_KEY: "float32" if self.needs_float32 else "any"}
            | {_PART_PREFIX + name: base64.b64encode(part).decode() for name, part in self.parts.items()}
            | ({_END_TO_END_KEY: "true"} if end_to_end else {})
        )

    @classmethod
    def from_entries(cls, entries: Mapping[str, str], source: object) -> Metadata:
        if _CONFIG_KEY not in entries:
            raise InputError(f"{source}: has no labels or preprocessing; write it with `grcnn export`")
        if _END_TO_END_KEY in entries:
            raise UsageError(
                f"{source}: is an end-to-end file, which an ONNX runtime runs directly; "
                "for grcnn, export the model without `end_to_end`"
            )
        names = [key.removeprefix(_PART_PREFIX) for key in entries if key.startswith(_PART_PREFIX)]
        try:
            parts = {name: base64.b64decode(entries[_PART_PREFIX + name]) for name in names}
        except ValueError as error:
            raise InputError(f"{source}: corrupt ({error}); export the model again") from error
        config = decode_versioned(entries[_CONFIG_KEY], ModelConfig, source)
        return cls(config, parts, entries.get(_PRECISION_KEY) == "float32")


def read_graph(path: Path) -> bytes:
    return read_bytes(require_regular_file(path), _MAX_BYTES)


def validate_output_path(path: Path) -> None:
    """Only an earlier export may be overwritten."""
    if path.suffix.lower() != ONNX_SUFFIX or path.is_dir():
        raise UsageError(f"{path}: `out` must be a file whose name ends in {ONNX_SUFFIX}")
    content = read_graph(path) if path.exists() else b""
    if content and _CONFIG_KEY.encode() not in content:
        raise UsageError(f"{path}: exists, and was not exported by grcnn; choose another `out`")
