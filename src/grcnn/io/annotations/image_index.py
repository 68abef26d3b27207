"""Finding the image that an annotation refers to. The directories in its path are often another machine's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from grcnn.errors import InputError
from grcnn.io.directories import MAX_PATH_LENGTH, is_image_name, parse_split_name
from grcnn.utils.deadlines import listing_deadline
from grcnn.utils.text import normalize_label

IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
_MAX_UNFILTERED_CANDIDATES = 8  # frames of many videos share their names


class ImageIndex:
    def __init__(self, files: Iterable[Path]) -> None:
        self.images = [file for file in files if is_image_name(file.name)]
        self._by_stem: dict[tuple[str, str], list[Path]] = defaultdict(list)  # (an ancestor's name or "", stem)
        for file in self.images:
            listing_deadline.check()
            for ancestor in {"", *file.parts[-4:-1]}:
                self._by_stem[ancestor, _fold_name(file.stem)].append(file)

    def find_by_name(self, name: str, annotation: Path) -> Path | None:
        declared = _parse_path(name)
        if declared.is_absolute() and not self._by_stem["", _fold_name(declared.stem)] and Path(declared).is_file():
            return Path(declared)
        candidates = self._list_candidates(declared.stem, declared.parts)
        matches = [file for file in candidates if _fold_name(file.name) == _fold_name(declared.name)]
        return _select_closest(matches, declared, annotation)

    def find_by_stem(self, annotation: Path, name: str) -> Path | None:
        """Find the image with the stem of `annotation`. The declared `name` distinguishes it from its masks."""
        return _select_closest(self._list_candidates(annotation.stem, annotation.parts), _parse_path(name), annotation)

    def find_for_annotation(self, annotation: Path, name: str) -> Path:
        """Find the image of a per-image annotation file. Its stem wins over `name`, which renaming leaves stale."""
        if image := self.find_by_stem(annotation, name) or self.find_by_name(name, annotation):
            return image
        raise InputError(f"{annotation}: its image {name.strip()[:200]!r} is not found; add it, or remove this file")

    def _list_candidates(self, stem: str, parts: Sequence[str]) -> list[Path]:
        listing_deadline.check()
        candidates = self._by_stem["", _fold_name(stem)]
        if len(candidates) <= _MAX_UNFILTERED_CANDIDATES:
            return candidates
        subsets = (self._by_stem.get((ancestor, _fold_name(stem))) for ancestor in parts[-4:-1])
        return min(filter(None, subsets), key=len, default=candidates)


def _parse_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip()[:MAX_PATH_LENGTH].replace("\\", "/"))


def _fold_name(name: str) -> str:
    return normalize_label(name).casefold()


def _select_closest(candidates: list[Path], declared: PurePosixPath, annotation: Path) -> Path | None:
    """Prefer the longest common suffix with `declared`, then directories named like those of `annotation`."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    split, parts = parse_split_name(annotation.stem), declared.parts

    def score_match(file: Path) -> tuple[int, ...]:
        return (
            max(count for count in range(len(parts) + 1) if not count or file.parts[-count:] == parts[-count:]),
            split is not None and split in map(parse_split_name, file.parent.parts[-2:]),
            len(set(file.parent.parts) & set(annotation.parent.parts)),
            file.parent == annotation.parent,
            file.parent.name.lower() in IMAGE_DIRECTORY_NAMES,
            file.stem == annotation.stem,
        )

    best, second = sorted(candidates, key=score_match, reverse=True)[:2]
    if score_match(best) == score_match(second):
        raise InputError(f"{annotation}: could refer to {best} or {second}; rename one")
    return best
