"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import grcnn
from grcnn.cli.options import (
    DATA,
    Amounts,
    Checkpoint,
    Decimals,
    Device,
    Inputs,
    Json,
    LanguageModel,
    LanguageModelWeight,
    Lexicon,
    Lexicons,
    Model,
    Pattern,
    RuntimeName,
)

Iou = Annotated[float | None, Option(metavar="T", help="Detectors: the IoU threshold of NMS. Default: the model's.")]


def evaluate(
    model: Model,
    data: Annotated[list[str], DATA],
    as_json: Json = False,
    max_error: Annotated[
        float | None,
        Option(metavar="E", help="Find the lowest confidence threshold with an error rate of at most E."),
    ] = None,
    min_confidence: Annotated[float | None, Option(metavar="C", help="Count predictions below C as rejected.")] = None,
    protocol: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Recognizers: exact (default); paper, ignoring case and punctuation; or value, of amounts.",
        ),
    ] = None,
    lexicon: Lexicon = None,
    lexicons: Lexicons = None,
    pattern: Pattern = None,
    lm: LanguageModel = None,
    lm_weight: LanguageModelWeight = None,
    amounts: Amounts = None,
    decimals: Decimals = None,
    plot: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Classifiers: plot the confusion matrix and errors.")
    ] = None,
    iou: Iou = None,
    results: Annotated[Path | None, Option(metavar="FILE.json", help="Detectors: write COCO results.")] = None,
    device: Device = None,
    runtime: RuntimeName = None,
) -> None:
    """Evaluate a model on labelled data: accuracy, CER or mAP."""
    from grcnn.cli.output import print_metrics

    grammar = {"lexicon": lexicon, "lexicons": lexicons, "pattern": pattern, "lm": lm, "lm_weight": lm_weight}
    options: dict[str, Any] = grammar | {"amounts": amounts, "decimals": decimals, "protocol": protocol}
    options |= {"max_error": max_error, "min_confidence": min_confidence, "results": results, "plot": plot, "iou": iou}
    print_metrics(grcnn.evaluate(model, data, device=device, runtime=runtime, **options), as_json)


def predict(
    model: Model,
    inputs: Inputs,
    as_json: Json = False,
    top: Annotated[int | None, Option(metavar="N", help="Print the top N classes, texts or boxes.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Plot each result into this directory.")
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(metavar="C", help="Reject predictions below C. Default: 0.5 for text and mnist, 0.3 for boxes, else 0."),
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Inputs per forward pass; 1 prints each result at once.")
    ] = None,
    iou: Iou = None,
    embeddings: Annotated[
        bool, Option("--embeddings", help="Classifiers: add each embedding; implies --json.")
    ] = False,
    fields: Annotated[Path | None, Option(metavar="FILE", help="Recognizers: the named regions of a form.")] = None,
    lexicon: Lexicon = None,
    lexicons: Lexicons = None,
    pattern: Pattern = None,
    lm: LanguageModel = None,
    lm_weight: LanguageModelWeight = None,
    amounts: Amounts = None,
    decimals: Decimals = None,
    device: Device = None,
    runtime: RuntimeName = None,
) -> None:
    """Classify images, recognize cropped text, or detect objects."""
    from grcnn.cli.output import print_predictions

    grammar = {"lexicon": lexicon, "lexicons": lexicons, "pattern": pattern, "lm": lm, "lm_weight": lm_weight}
    options: dict[str, Any] = grammar | {"amounts": amounts, "decimals": decimals}
    options |= {"batch_size": batch_size, "iou": iou, "embeddings": embeddings or None}
    results = grcnn.load(model, device=device, runtime=runtime).stream_with_images(
        inputs, top=top, min_confidence=min_confidence, fields=fields, **options
    )
    if not print_predictions(results, as_json or embeddings, plot):
        raise typer.Exit(1)


def inspect(
    model: Checkpoint,
    inputs: Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="For the plots, the statistics and report.html.")],
    layer: Annotated[int | None, Option(metavar="N", help="The neuron's gated layer, from 1. Default: 2.")] = None,
    channel: Annotated[int | None, Option(metavar="N", help="Its channel, from 0. Default: the most active.")] = None,
    at: Annotated[tuple[float, float], Option(metavar="X Y", help="Its position, as fractions of the image.")] = (
        0.5,
        0.5,
    ),
    threshold: Annotated[float, Option(metavar="R", help="Receptive field cutoff, relative to the peak.")] = 0.1,
    device: Device = None,
) -> None:
    """Visualize a model's gates and one neuron's receptive field."""
    from grcnn.cli.output import print_failure

    inspection = grcnn.inspect(
        model, inputs, out, layer=layer, channel=channel, at=at, threshold=threshold, device=device
    )
    for failure in inspection.failures:
        print_failure(failure)
    if inspection.failures:
        raise typer.Exit(1)


def export(
    model: Checkpoint,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    int8: Annotated[bool, Option("--int8", help="Quantize to INT8, calibrated on --data.")] = False,
    data: Annotated[list[str] | None, DATA] = None,
    end_to_end: Annotated[
        bool, Option("--end-to-end", help="Include resizing, normalization and softmax or NMS, for use without grcnn.")
    ] = False,
    min_confidence: Annotated[
        float | None, Option(metavar="C", help="The lowest score of an end-to-end detector's boxes.")
    ] = None,
) -> None:
    """Export a model as one ONNX file, optionally with INT8 quantization."""
    grcnn.export(model, out, int8=int8, data=data or None, end_to_end=end_to_end, min_confidence=min_confidence)
