"""Font discovery, and metadata from font tables."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from fontTools.ttLib import TTCollection, TTFont

from grcnn.errors import InputError

_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc", ".woff")
_SYSTEM_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
)
_STYLE_WORDS = re.compile(
    r"\b((semi|demi|extra|ultra) ?)?(thin|hairline|light|regular|book|medium|bold|black|heavy|italic|oblique|\d+pt)\b"
)

logging.getLogger("fontTools").addHandler(logging.NullHandler())  # otherwise it logs warnings about font timestamps


@dataclass(frozen=True, slots=True, eq=False)
class Face:
    path: str
    index: int  # within a collection
    family: str
    weight: int  # 400 is regular, 700 bold
    italic: bool
    characters: frozenset[str]  # the requested characters that are in its cmap


def get_bundled_font_directory() -> Path:
    """matplotlib's font directory, found without the cost of importing it."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf"


def _list_font_files(directory: Path) -> list[Path]:
    paths = (path for path in directory.rglob("*") if path.suffix.lower() in _SUFFIXES)
    return sorted(path for path in paths if not path.name.startswith(".") and path.is_file())


def _resolve_font_paths(names: Sequence[str]) -> dict[Path, bool]:
    """Each file, and whether the user named it."""
    if not names:
        directories = [Path(os.path.expandvars(name)).expanduser() for name in _SYSTEM_DIRECTORIES]
        bundled = [
            path for path in sorted(get_bundled_font_directory().glob("DejaVu*.ttf")) if "Display" not in path.name
        ]
        return dict.fromkeys(
            [path for directory in directories for path in _list_font_files(directory)] + bundled, False
        )
    paths: dict[Path, bool] = {}
    for path in (Path(name).expanduser().absolute() for name in names):
        if path.is_file():
            paths[path] = True
        elif not path.is_dir():
            raise InputError(f"{path}: there is no such font or directory; check `fonts`")
        elif font_files := _list_font_files(path):
            paths = paths | {font: paths.get(font, False) for font in font_files}
        else:
            raise InputError(f"{path}: there are no fonts in it ({', '.join(_SUFFIXES)}); check `fonts`")
    return paths


def find_faces(names: Sequence[str], characters: set[str]) -> tuple[list[Face], list[str]]:
    """The faces that have any of `characters`, and the files found in directories that could not be read."""
    faces, unreadable = [], []
    for path, is_explicit in _resolve_font_paths(names).items():
        try:
            faces += [face for face in _read_faces(path, characters) if face.characters - {" "}]
        except Exception as error:  # a corrupt table can fail in any way
            if is_explicit:
                raise InputError(f"{path}: not a font that can be read; use {', '.join(_SUFFIXES)}") from error
            unreadable.append(str(path))
    return faces, unreadable


def _read_faces(path: Path, characters: set[str]) -> Iterator[Face]:
    with path.open("rb") as file:
        is_collection = file.read(4) == b"ttcf"
        for index, font in enumerate(TTCollection(file, lazy=True) if is_collection else [TTFont(file, lazy=True)]):
            font.setGlyphOrder([])  # finding the glyphs' names would take many times as long as the rest
            mapped = _intern_characters(frozenset(characters.intersection(map(chr, font.getBestCmap() or ())) | {" "}))
            weight = font["OS/2"].usWeightClass if "OS/2" in font else 400
            yield Face(
                str(path), index, _get_family_name(font) or path.stem, weight, bool(font["head"].macStyle & 2), mapped
            )


@lru_cache(256)
def _intern_characters(characters: frozenset[str]) -> frozenset[str]:
    """Most fonts cover the same characters, and then share one set."""
    return characters


def _get_family_name(font: TTFont) -> str:
    """The first two words of the name, minus its style, so that Noto's hundreds of scripts are not each a family."""
    name = (font["name"].getFirstDebugName((16, 1)) or "").lower().replace("tex gyre", "")
    return " ".join(_STYLE_WORDS.sub("", name).split()[:2])
