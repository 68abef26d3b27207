"""Exceptions for errors that the user can fix. A message names the file or parameter, the cause and the fix.

Messages put the Python parameters of public functions in backticks; the command rewrites those as its flags.
"""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# For each setting or parameter, its names in timm, Ultralytics, transformers and PaddleOCR.
SYNONYMS = {
    "lr": "learning_rate lr0 base_lr",
    "size": "image_size img_size imgsz input_size resolution",
    "batch_size": "batch bs per_device_train_batch_size",
    "epochs": "num_epochs max_epochs num_train_epochs",
    "workers": "num_workers",
    "optimizer": "opt optim",
    "schedule": "sched scheduler lr_scheduler",
    "weight_decay": "wd",
    "accumulate_batches": "grad_accum_steps gradient_accumulation_steps accumulate_grad_batches",
    "clip_norm": "clip_grad max_grad_norm",
    "precision": "amp half mixed_precision bf16 fp16",
    "frozen": "freeze",
    "mirror": "flip hflip fliplr",
    "ema": "model_ema ema_decay",
    "in_channels": "in_chans",
    "min_confidence": "conf confidence conf_thres score_threshold threshold",
    "nms_overlap": "iou nms nms_iou iou_thres iou_threshold",
    "iou": "nms nms_iou nms_overlap iou_thres iou_threshold",
    "end_to_end": "nms end2end",
    "early_stopping": "patience early_stop early_stopping_patience",
    "class_weights": "class_weight",
    "label_smoothing": "smoothing",
    "pretrained": "use_pretrained",
    "plot": "save show visualize",
    "embeddings": "embed features",
    "max_boxes": "max_det",
    "top": "topk top_k",
    "out": "output output_dir save_dir project",
    "data": "dataset data_dir",
    "init_from": "weights checkpoint initial_checkpoint",
    "device": "gpu gpus",
}


class GrcnnError(Exception):
    """An error that the user can fix. The command prints it as one line."""

    exit_status = 1


class InputError(GrcnnError):
    """An image, dataset or checkpoint is missing, corrupt or unsupported."""


class UsageError(GrcnnError):
    """An argument or setting is invalid."""

    exit_status = 2


def format_list(items: Sequence[str], max_items: int = 10, separator: str = ", ") -> str:
    remainder = f"{separator}and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return separator.join(items[:max_items]) + remainder


def find_synonym(name: str, candidates: Iterable[str]) -> str | None:
    """Return the first of `candidates` that is `name`, or that another tool calls `name`."""
    return next((item for item in candidates if name in (item, *SYNONYMS.get(item, "").split())), None)


def format_suggestion(name: str, candidates: Sequence[str]) -> str:
    """Suggest the candidate that `name` is a synonym or a misspelling of; return "" if there is none."""
    match = find_synonym(name, candidates) or next(iter(get_close_matches(name, candidates, n=1)), None)
    return f" (did you mean {match}?)" if match else ""


def raise_input_errors(errors: Sequence[InputError]) -> None:
    """Raise one `InputError` that lists `errors`, if there are any."""
    if errors:
        prefix = f"{len(errors):,} images cannot be read: " if len(errors) > 1 else ""
        raise InputError(prefix + format_list([str(error) for error in errors], 50, " | "))
