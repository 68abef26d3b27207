"""Rejects an ONNX graph that refers to anything outside its own bytes, before a runtime parses it.

It reads the protobuf wire format, so that prediction neither requires the onnx package nor waits for its import.
"""

from collections.abc import Iterator

# Keyed by the field numbers in onnx.proto.
_NESTED_MESSAGES = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {},
}
_FORBIDDEN_FIELDS = {
    ("tensor", 13): "takes data from other files",
    ("model", 25): "has operators of its own",
    **dict.fromkeys([("graph", 15), ("attribute", 22), ("attribute", 23)], "has sparse tensors"),
}
_DOMAIN_FIELD = ("node", 7)
_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # wire types
_MALFORMED = "it is corrupt, or not an ONNX file"


def validate_graph(content: bytes) -> None:
    """Raise `ValueError` with the cause."""
    pending = [("model", memoryview(content))]
    while pending:
        message_type, message = pending.pop()
        for number, value in _iterate_delimited_fields(message):
            if number in _NESTED_MESSAGES[message_type]:
                pending.append((_NESTED_MESSAGES[message_type][number], value))
            elif (message_type, number) in _FORBIDDEN_FIELDS:
                raise ValueError(f"it {_FORBIDDEN_FIELDS[message_type, number]}")
            elif (message_type, number) == _DOMAIN_FIELD and value not in (b"", b"ai.onnx"):
                raise ValueError("it has operators that are not ONNX's")


def _iterate_delimited_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(message):
        key, offset = _read_varint(message, offset)
        wire_type = key & 7
        if wire_type in _FIXED_SIZES:
            offset += _FIXED_SIZES[wire_type]
            continue
        size, offset = _read_varint(message, offset)
        if wire_type == _LENGTH_DELIMITED:
            yield key >> 3, message[offset : offset + size]
            offset += size
        if wire_type not in (_VARINT, _LENGTH_DELIMITED) or offset > len(message) or key >> 32:
            raise ValueError(_MALFORMED)


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the value and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, offset + index + 1
    raise ValueError(_MALFORMED)
