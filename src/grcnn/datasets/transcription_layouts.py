"""Text data sets with a transcription file for each image: `.gt.txt` sidecars, or pages in ALTO or PAGE XML."""

import re
from itertools import islice
from pathlib import Path

from grcnn.datasets.samples import Samples, Splits
from grcnn.errors import InputError, format_list
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.annotations.page_transcriptions import is_page_transcription, read_page_transcription
from grcnn.io.directories import find_images, is_image_name, iter_files
from grcnn.utils.logging import logger
from grcnn.utils.text import normalize_label, read_text

_SIDECAR_SUFFIX = ".gt.txt"
_IMAGE_VARIANT = re.compile(r"\.(bin|nrm|raw)$")  # OCRopus's binarized and normalized versions of a line
_MAX_INSPECTED_FILES = 2000
_MAX_SEARCH_LEVELS = 3


def is_sidecar(path: Path) -> bool:
    return path.name.lower().endswith(_SIDECAR_SUFFIX)


def contains_transcription_files(path: Path) -> bool:
    files = islice(iter_files(path), _MAX_INSPECTED_FILES) if path.is_dir() else [path]
    return any(is_sidecar(file) or is_page_transcription(file) for file in files)


def read_transcription_files(files: list[Path]) -> Samples:
    """Read the transcriptions among the `files` of one directory."""
    return _read_sidecars(files) or _read_pages(list(filter(is_page_transcription, files)))


def fill_labels_from_sidecars(splits: Splits) -> Splits:
    """A list of paths without labels only assigns the splits; the labels are in the images' sidecars."""
    for samples in (samples for samples in splits.values() if not any(samples.labels)):
        for index, path in enumerate(Path(image.name) for image in samples.images):
            sidecars = (path.with_name(stem + _SIDECAR_SUFFIX) for stem in _list_sidecar_stems(path))
            samples.labels[index] = next(map(_read_sidecar, filter(Path.is_file, sidecars)), "")
    return splits


def _list_sidecar_stems(image: Path) -> tuple[str, ...]:
    return image.stem, _IMAGE_VARIANT.sub("", image.stem), image.name


def _read_sidecars(files: list[Path]) -> Samples:
    """The layout of tesstrain, Calamari and Kraken: line.png beside line.gt.txt."""
    sidecars = {file.name[: -len(_SIDECAR_SUFFIX)]: file for file in filter(is_sidecar, files)}
    if not sidecars:
        return Samples()
    images, unlabeled = dict[str, Path](), []
    for file in (file for file in files if is_image_name(file.name)):
        if (key := next((key for key in _list_sidecar_stems(file) if key in sidecars), None)) is None:
            unlabeled.append(file.name)
        else:
            images.setdefault(key, file)
    if missing := [str(file) for key, file in sidecars.items() if key not in images]:
        raise InputError(f"found no image in the same directory as {format_list(missing, 5)}; add or remove them")
    if unlabeled:
        logger.warning(f"Skipping {len(unlabeled):,} images without a {_SIDECAR_SUFFIX}: {format_list(unlabeled, 3)}")
    return Samples.from_files((images[key], _read_sidecar(file)) for key, file in sidecars.items())


def _read_sidecar(path: Path) -> str:
    if "\n" in (text := read_text(path).strip()):
        raise InputError(f"{path}: has several lines; a recognizer needs one text line per image")
    return normalize_label(text, path)


def _read_pages(files: list[Path]) -> Samples:
    samples, skipped_count = Samples(), 0
    if not files:
        return samples
    # The images are beside the XML files, or in or below a directory above them.
    directory = files[0].parent
    for parent in [directory, *directory.resolve().parents][:_MAX_SEARCH_LEVELS]:
        if (index := ImageIndex(find_images(parent))).images:
            break
    for file in files:
        for region, text in read_page_transcription(file, index):
            if region and text:
                samples.append(region, text)
            else:
                skipped_count += 1
    if skipped_count:
        logger.info(f"{directory}: skipping {skipped_count:,} text lines that have no transcription or no coordinates.")
    return samples
