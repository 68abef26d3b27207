"""Translating between Python parameter names and command-line flags, for messages."""

import re
from difflib import get_close_matches
from typing import Any

from grcnn.errors import SYNONYMS, find_synonym

_PARAMETER = re.compile(r"`(\w+)(?:=([^`]*))?`")
_NOT_SETTINGS = {"min_confidence", "top", "iou", "end_to_end", "plot", "embeddings"}  # options of other commands


def collect_flags(command: Any) -> dict[str, str]:
    """Map the Python name of each of `command`'s options to its flag. Any message may recommend a training flag."""
    return _collect_options(command) | {"settings": "--set", "init_from": "--from", "resume": "--resume"}


def _collect_options(command: Any) -> dict[str, str]:
    return {option.name: option.opts[0] for option in command.params if option.opts[0].startswith("--")}


def suggest_flags(unknown_flag: str, command: Any) -> list[str]:
    """Return what `command` calls another tool's flag, such as `--conf` or `--lr`, or else the similar flags."""
    name, flags = unknown_flag.lstrip("-").replace("-", "_"), _collect_options(command)
    if parameter := find_synonym(name, flags):
        return [flags[parameter]]
    if "assignments" in flags and (
        setting := find_synonym(name, [key for key in SYNONYMS if key not in _NOT_SETTINGS])
    ):
        return [f"--set {setting}=VALUE"]
    # Typer compares with the leading dashes, which make any two short flags similar.
    return [
        f"--{match}" for match in get_close_matches(unknown_flag.lstrip("-"), [flag[2:] for flag in flags.values()])
    ]


def rewrite_parameters(message: str, flags: dict[str, str]) -> str:
    """Replace `name` and `name=value`, in backticks. A `name=value` that has no flag is a setting, for `--set`."""

    def rewrite(match: re.Match[str]) -> str:
        name, value = match.groups()
        if value is None:
            return flags.get(name, match[0])
        if name in flags:
            return flags[name] if value == "True" else f"{flags[name]} {value.strip('\'"')}"
        return f"--set {name}={value.lower() if value in ('True', 'False', 'None') else value.strip('\'"')}"

    return _PARAMETER.sub(rewrite, message)
