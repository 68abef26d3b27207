"""The commands for training, studies, data generation and checkpoint conversion."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import grcnn
from grcnn.cli.options import DATA, Assignments, Device, SettingsFile, parse_integers, parse_settings, split_list

# After \b, lines are not wrapped, which would break the names at their hyphens.
_RECIPES = (
    "default, or paper: the paper's for this model and data. A classifier may name one:\n\n"
    "\b\npaper-cifar10, paper-cifar100, paper-svhn,\n"
    "paper-imagenet, paper-imagenet-sk,\n"
    "paper-mnist, paper-mnist-distorted"
)


def train(
    data: Annotated[list[str] | None, DATA] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run directory to create.")] = None,
    model: Annotated[
        str | None, Option(metavar="ARCH", help="See `grcnn list`. Default: chosen from the data.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Training budget, in epochs.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Training budget, in wall-clock minutes.")] = None,
    batch_size: Annotated[
        int | None,
        Option(metavar="N", help="Global batch size, over all DDP processes. Default: chosen from the data."),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seed for initialization, shuffling and splits. Default: 0.")
    ] = None,
    init_from: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune this pretrained model.")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME", help=_RECIPES)] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="ARCH", help="Detectors: a classifier's name or directory. Handwriting: grcnn_tiny or lenet5."),
    ] = None,
    config: SettingsFile = None,
    assignments: Assignments = None,
    device: Device = None,
    resume: Annotated[Path | None, Option(metavar="DIR", help="Resume this run.")] = None,
) -> None:
    """Train a model on your data, or resume a run."""
    grcnn.train(
        model,
        data or None,
        out,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        seed=seed,
        init_from=init_from,
        recipe=recipe,
        backbone=backbone,
        config=config,
        settings=parse_settings(assignments),
        device=device,
        resume=resume,
    )


def study(
    data: Annotated[list[str], DATA],
    out: Annotated[Path, Option(metavar="DIR", help="The study's directory. Pass it again to resume.")],
    model: Annotated[str, Option(metavar="ARCH", help="Use grcnn_tiny on a CPU.")] = "grcnn_study",
    steps: Annotated[str, Option(metavar="T,T...", help="The numbers of recurrent steps.")] = "2,3,4,5",
    weights: Annotated[str, Option(metavar="KIND,...", help="Whether steps share their weights.")] = "tied,untied",
    seeds: Annotated[int, Option(metavar="N", help="Runs per grid cell.")] = 5,
    recipe: Annotated[str, Option(metavar="NAME", help="paper, or default.")] = "paper",
    epochs: Annotated[int | None, Option(metavar="N", help="Epochs per run.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Default: 64.")] = None,
    config: SettingsFile = None,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Train the GRCNN paper's Table I, and test its orderings."""
    result = grcnn.study(
        data,
        out,
        model=model,
        steps=parse_integers(steps, "--steps"),
        weights=split_list(weights),
        seeds=seeds,
        recipe=recipe,
        epochs=epochs,
        batch_size=batch_size,
        config=config,
        settings=parse_settings(assignments),
        device=device,
    )
    print(result.as_markdown(), end="")


def generate(
    out: Annotated[Path, Option(metavar="DIR", help="The directory to create.")],
    count: Annotated[int, Option(metavar="N", help="Number of samples.")] = 1000,
    seed: Annotated[int, Option(metavar="N", help="Random seed.")] = 0,
    assignments: Assignments = None,
) -> None:
    """Generate synthetic labelled words, handwriting, strokes or cheques."""
    grcnn.generate(out, count, seed=seed, settings=parse_settings(assignments))


def import_checkpoint(
    file: Annotated[Path, Argument(metavar="FILE", help="Its .pt or .pth file.")],
    out: Annotated[Path, Option(metavar="DIR", help="The checkpoint directory to create.")],
    labels: Annotated[Path | None, Option(metavar="FILE", help="Class names, one per line.")] = None,
) -> None:
    """Convert a checkpoint of the GRCNN authors' code."""
    grcnn.import_checkpoint(file, out, labels=labels)
