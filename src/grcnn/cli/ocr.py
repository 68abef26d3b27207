"""The `ocr` command."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import grcnn
from grcnn.cli.options import Device
from grcnn.errors import UsageError

if TYPE_CHECKING:
    from grcnn.ocr.document import Page
    from grcnn.ocr.sources import PageSource
    from grcnn.runtime.predictor import Failure

_FORMATS_BY_SUFFIX = {".json": "json", ".jsonl": "json", ".tsv": "tsv", ".hocr": "hocr", ".xml": "alto", ".pdf": "pdf"}
_PROGRESS_SECONDS = 5.0
_MAX_PREBUILT_PAGES = 8  # a longer job amortizes the import of torch, whose fused kernels or GPU are faster


def run_ocr(
    inputs: Annotated[list[str], Argument(metavar="INPUT", help="PDF files, images, or directories of them.")],
    output_format: Annotated[
        Literal["text", "json", "tsv", "hocr", "alto", "pdf"] | None,
        Option("--format", help="pdf is a searchable PDF. Default: by the suffix of --out, or else text."),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="PATH", help="A file for all pages, or a directory/ for one file per input. Default: stdout."),
    ] = None,
    pages: Annotated[str | None, Option(metavar="1-3,7", help="The pages to read from each input.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Draw the boxes and text of each page here.")
    ] = None,
    fields: Annotated[
        Path | None, Option(metavar="FILE", help="Named fields to extract, by box, label or grammar; TOML or JSON.")
    ] = None,
    force_ocr: Annotated[bool, Option("--force-ocr", help="Ignore the text layer of a PDF.")] = False,
    detector: Annotated[str, Option(metavar="MODEL", help="The text detector.")] = "text-detector",
    recognizer: Annotated[str, Option(metavar="MODEL", help="The line recognizer.")] = "words",
    min_confidence: Annotated[
        float | None, Option(metavar="C", help="Drop words and reject fields whose confidence is under C.")
    ] = None,
    device: Device = None,
) -> None:
    """OCR: read the text and fields of pages, receipts, PDF files and photos."""
    from grcnn.cli.output import find_unused_path, print_failure
    from grcnn.ocr import output
    from grcnn.ocr.document import Page
    from grcnn.ocr.plots import draw_page
    from grcnn.ocr.prebuilt import has_prebuilt_graph, load_prebuilt_predictor
    from grcnn.ocr.sources import iter_pages
    from grcnn.utils.logging import format_duration, logger

    is_directory = out is not None and (out.endswith(("/", os.sep)) or Path(out).is_dir())
    suffix = Path(out).suffix.lower() if out and not is_directory else ""
    format_name = output_format or _FORMATS_BY_SUFFIX.get(suffix, "text")
    if format_name == "pdf" and out is None and sys.stdout.isatty():
        raise UsageError("--format pdf writes binary data; give --out FILE.pdf")
    sources = list(iter_pages(inputs, pages))
    input_paths = {Path(source.input) for source in sources} | ({fields} if fields else set())
    if out is not None and not is_directory:
        output.validate_output_path(Path(out), input_paths)
    models: list[Any] = [detector, recognizer]
    if len(sources) <= _MAX_PREBUILT_PAGES and device in (None, "auto", "cpu") and all(map(has_prebuilt_graph, models)):
        models = list(map(load_prebuilt_predictor, models))
    pipeline = grcnn.load_ocr(detector=models[0], recognizer=models[1], device=device)
    options = pipeline.create_options(fields=fields, force_ocr=force_ocr, min_confidence=min_confidence)
    failure_count = 0

    def read_pages() -> Iterator[tuple[PageSource, Page | Failure]]:
        nonlocal failure_count
        start = last_report = time.monotonic()
        for done_count, source in enumerate(sources, 1):
            result = pipeline.read_page(source, options)
            if not isinstance(result, Page):
                failure_count += 1
                print_failure(result)
            elif plot:
                draw_page(source.load().render(), result, find_unused_path(plot, source.name, None))
            yield source, result
            if (now := time.monotonic()) - last_report >= _PROGRESS_SECONDS and done_count < len(sources):
                remaining = format_duration((now - start) / done_count * (len(sources) - done_count))
                logger.info(f"{done_count:,} of {len(sources):,} pages read, {remaining} left")
                last_report = now

    if out is None:
        output.write_stream(read_pages(), format_name, sys.stdout.buffer)
    elif is_directory:
        output.write_directory(read_pages(), format_name, Path(out), input_paths)
    else:
        output.write_file(read_pages(), format_name, Path(out))
    if failure_count:
        raise typer.Exit(1)
