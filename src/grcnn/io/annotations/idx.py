"""IDX files, the format of MNIST and its derivatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from grcnn.errors import InputError

MAX_BYTES, MAX_ITEMS = 2**32, 10_000_000
_UINT8_MAGIC = b"\x00\x00\x08"


def read_idx(path: Path, ndim: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.read(4) != _UINT8_MAGIC + bytes([ndim]):
                raise InputError(f"{path}: not an IDX file of uint8 with {ndim} dimensions")
            shape = struct.unpack(f">{ndim}I", file.read(4 * ndim))
            if math.prod(shape) > MAX_BYTES or shape[0] > MAX_ITEMS:
                raise InputError(f"{path}: exceeds the limit of {MAX_BYTES:,} bytes or {MAX_ITEMS:,} items; split it")
            # Reading one extra byte detects a wrong header, and makes gzip verify its checksum.
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except MemoryError as error:
        raise InputError(f"{path}: its header declares more bytes than fit in memory; split it") from error
    except (OSError, EOFError, ValueError, zlib.error, struct.error) as error:
        raise InputError(f"{path}: corrupt or truncated ({error}); download or unpack it again") from error
