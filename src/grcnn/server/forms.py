"""The multipart forms of the routes, as library arguments. No value in them is ever used as a path."""

import io
import json
from typing import Annotated, Any, Literal, Self

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, field_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request

from grcnn.errors import UsageError, format_list
from grcnn.read.forms.schema import read_form
from grcnn.server.limits import MAX_FIELDS_LENGTH, MAX_LEXICON_LENGTH, MAX_PARTS, MAX_PATTERN_LENGTH
from grcnn.utils.settings import decode_toml
from grcnn.utils.text import decode_text

_MEDIA_TYPE = "multipart/form-data"
_FILE_SCHEMA = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_MAX_NAME_LENGTH = 255

type FormValues = tuple[tuple[str, Any], ...]  # names and values


class UploadForm(BaseModel):
    # Routes call `parse_request`, because FastAPI's handling of form parameters doubles the cost of a request.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    file: list[Annotated[io.BytesIO, WithJsonSchema(_FILE_SCHEMA)]] = Field(
        description="An image, a PDF or a stroke file. Repeatable."
    )

    @classmethod
    def describe_request(cls) -> dict[str, Any]:
        """Return the OpenAPI description of a request with this form."""
        content = {_MEDIA_TYPE: {"schema": cls.model_json_schema()}}
        return {"requestBody": {"required": True, "content": content}}

    @classmethod
    async def parse_request(cls, request: Request) -> Self:
        """Read and validate the body. Each file part gets its file name as `name`. An empty field is ignored."""
        if request.scope["query_string"]:
            raise UsageError("options must be fields of the multipart form, not query parameters")
        values: dict[str, Any] = {}
        for part, content in await _read_parts(request):
            if part.filename is not None:
                content.name = part.filename[:_MAX_NAME_LENGTH] or "upload"
            if part.name != "file":
                if value := content if part.filename is not None else decode_text(content.getvalue(), f"`{part.name}`"):
                    values[part.name or ""] = value
            elif part.filename is None:
                raise UsageError("`file` must be a file part, as from curl -F file=@scan.pdf; no path is opened")
            else:
                values.setdefault("file", []).append(content)
        try:
            return cls.model_validate(values)
        except ValidationError as error:  # its own message would echo the input
            messages = [f"`{item['loc'][0]}`: {item['msg']}" for item in error.errors()]
            raise UsageError(format_list(messages, 5, "; ")) from None


async def _read_parts(request: Request) -> list[tuple[MultipartSegment, io.BytesIO]]:
    """Starlette's parser is ten times slower, and writes large files to disk."""
    media_type, parameters = parse_options_header(request.headers.get("content-type", ""))
    if media_type != _MEDIA_TYPE:
        raise UsageError("the body must be a multipart form with a `file` part, as from curl -F file=@scan.pdf")
    parts, boundary = [], parameters.get("boundary", "")
    try:
        with PushMultipartParser(boundary, max_segment_count=MAX_PARTS) as parser:
            async for chunk in request.stream():
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        parts.append((event, io.BytesIO()))
                    elif event:
                        parts[-1][1].write(event)
    except MultipartError as error:
        if len(parts) == MAX_PARTS:
            raise HTTPException(413, f"the form exceeds the limit of {MAX_PARTS:,} parts") from None
        raise UsageError(f"the multipart form is malformed, or its headers are not UTF-8 ({error.args[0]})") from None
    return parts


class _FieldsForm(UploadForm):
    min_confidence: float | None = Field(None, ge=0, le=1, description="The confidence threshold.")
    fields: str | None = Field(None, max_length=MAX_FIELDS_LENGTH, description="A fields file's text: TOML or JSON.")

    @field_validator("fields", "lexicon", mode="before", check_fields=False)
    @classmethod
    def decode_file_part(cls, value: object) -> object:
        """Accept a file part, which `curl -F fields=@receipt.toml` sends, as its text."""
        return decode_text(value.getvalue(), value.name) if isinstance(value, io.BytesIO) else value


class OcrForm(_FieldsForm):
    format: Literal["json", "jsonl", "text", "tsv", "hocr", "alto", "pdf"] = Field(
        "json", description="json is an array of pages; jsonl streams them, one per line."
    )
    pages: str | None = Field(None, max_length=200, description="The pages to read from each file, as in 1-3,7.")
    force_ocr: bool = Field(False, description="Ignore the text layer of a PDF.")
    detector: str = Field("text-detector", description="The name of a served text detector.")
    recognizer: str = Field("words", description="The name of a served recognizer.")
    preview: bool = Field(False, description="With json or jsonl, add each page's image as a data URL.")


class PredictForm(_FieldsForm):
    top: int | None = Field(None, ge=1, description="The number of classes, texts or boxes to return.")
    iou: float | None = Field(None, description="Detectors: the IoU threshold of NMS.")
    embeddings: bool | None = Field(None, description="Classifiers: add each image's embedding.")
    pattern: str | None = Field(None, max_length=MAX_PATTERN_LENGTH, description="Recognizers: a regex to match.")
    lexicon: str | None = Field(None, max_length=MAX_LEXICON_LENGTH, description="Recognizers: texts, one per line.")
    amounts: str | None = Field(None, max_length=20, description="Recognizers: the convention of money amounts.")
    decimals: int | None = Field(None, description="Recognizers: the decimal places of an amount.")
    lm_weight: float | None = Field(None, description="Recognizers: the weight of the built-in language model.")

    def get_options(self) -> FormValues:
        """Requests to one model can be batched if their options are equal."""
        return tuple(item for item in vars(self).items() if item[0] != "file" and item[1] is not None)


def parse_fields(text: str | None) -> dict[str, Any] | list[Any] | None:
    if text is None:
        return None
    try:
        is_json = text.lstrip().removeprefix("[").lstrip().startswith("{")
        return json.loads(text) if is_json else decode_toml(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"`fields` must be the text of a TOML or JSON file ({error})") from error


def parse_predict_options(values: FormValues) -> dict[str, Any]:
    options = dict(values)
    if "lexicon" in options:
        options["lexicon"] = list(filter(None, map(str.strip, options["lexicon"].splitlines())))
    if "fields" in options:
        options["fields"] = parse_fields(options["fields"])
        if any(isinstance(field.lexicon, str) for field in read_form(options["fields"]).fields):
            raise UsageError("a lexicon in `fields` must be a list of words; the server opens no files")
    return options
