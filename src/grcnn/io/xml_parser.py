"""XML parsing with size limits. Expat loads no external resource."""

from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from grcnn.errors import InputError
from grcnn.utils.text import decode_text, read_bytes, validate_file_size

MAX_XML_BYTES, MAX_XML_DEPTH = 20_000_000, 1000


def read_xml(path: Path) -> ElementTree.Element:
    return parse_xml(read_bytes(path, MAX_XML_BYTES), path)


def parse_xml(content: bytes, name: object) -> ElementTree.Element:
    """Tags lose their namespaces, which ElementTree's parser would copy into each, however long they are."""

    def validate_doctype(root_tag: str, system_id: str | None, public_id: str | None, has_declarations: bool) -> None:
        if has_declarations:  # entities and default attributes can expand a small file to gigabytes
            raise InputError(f"{name}: its <!DOCTYPE> has declarations, such as entities; write the file without them")

    def reject_entity(entity: str, is_parameter: bool) -> None:
        raise InputError(f"{name}: uses the external entity &{entity[:40]}; write the character itself")

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        open_tags.append(builder.start(tag.rpartition(":")[2], attributes).tag)
        if len(open_tags) > MAX_XML_DEPTH:
            raise InputError(f"{name}: nested deeper than the limit of {MAX_XML_DEPTH:,} elements; close its tags")

    validate_file_size(len(content), MAX_XML_BYTES, name)
    builder, parser, open_tags, encodings = ElementTree.TreeBuilder(), expat.ParserCreate(), list[str](), ["utf-8"]
    parser.XmlDeclHandler = lambda _version, encoding, _standalone: encodings.append(encoding or "utf-8")
    parser.StartDoctypeDeclHandler, parser.SkippedEntityHandler = validate_doctype, reject_entity
    parser.StartElementHandler, parser.EndElementHandler = start_element, lambda _: builder.end(open_tags.pop())
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    try:
        parser.Parse(content, True)
    except (LookupError, ValueError) as error:
        raise InputError(f"{name}: its encoding {encodings[-1][:40]} is not supported; save it as UTF-8") from error
    except expat.ExpatError as error:
        if encodings[-1].lower() == "utf-8":
            decode_text(content, name)  # raises if the encoding is the cause
        raise InputError(f"{name}: not well-formed XML ({error}); fix it or export it again") from error
    return builder.close()
