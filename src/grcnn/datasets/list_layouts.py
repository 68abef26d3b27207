"""Data sets that are described by label lists, for classification and text recognition."""

from pathlib import Path

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.errors import InputError, format_list
from grcnn.io.annotations.label_lists import LabelListEntry, is_label_list, is_text_detection_list, read_label_list
from grcnn.io.directories import parse_split_name
from grcnn.utils.logging import logger

_CONVENTIONAL_STEMS = {"labels", "label", "gt", "rec_gt", "annotations", "metadata", "_classes"}


def has_conventional_name(file: Path) -> bool:
    return bool(file.stem.lower() in _CONVENTIONAL_STEMS or parse_split_name(file.stem))


def find_label_lists(files: list[Path], *, any_name: bool = False, texts: bool = False) -> list[Path]:
    """Return the lists with conventional names, or else, with `any_name`, all lists."""
    lists = [file for file in files if has_conventional_name(file) and is_label_list(file, texts=texts)]
    if any_name and not lists:
        lists = [file for file in files if is_label_list(file, texts=texts)]
    # Without another list, a detection list is kept so that reading it explains what it is.
    return [file for file in lists if not is_text_detection_list(file)] or lists


def read_label_lists(lists: list[Path], *, texts: bool = False) -> Splits:
    """Read one list, or one for each split."""
    names, description = [parse_split_name(file.stem) or UNSPLIT for file in lists], format_list(list(map(str, lists)))
    if len(set(names)) < len(names) or (UNSPLIT in names and len(names) > 1):
        raise InputError(f"found several label lists ({description}); pass one of them as `data`")
    if lists:
        logger.info(f"Reading images and labels from {description}.")
    splits: Splits = {}
    for name, file in zip(names, lists, strict=True):
        try:
            splits |= read_list_splits(file, name, texts=texts)
        except InputError as error:
            if name != "test" or len(lists) == 1:
                raise
            raise InputError(f"{error}. If the test images have no labels, pass the training list as `data`") from None
    return splits


def read_list_splits(file: Path, default_split: str, *, texts: bool = False) -> Splits:
    """An empty class label is an error. With `texts`, empty labels are counted later."""
    first_entries, by_split = dict[Path, LabelListEntry](), dict[str, list[tuple[Path, str]]]()
    for entry in read_label_list(file, texts=texts):
        if (first := first_entries.setdefault(entry.path, entry)).label != entry.label:
            raise InputError(
                f"{file}, line {entry.line_number}: line {first.line_number} gives {entry.path.name} another label; "
                "keep one"
            )
        by_split.setdefault(entry.split or default_split, []).append((entry.path, entry.label))
    return {split: Samples.from_files(files) for split, files in by_split.items()}
