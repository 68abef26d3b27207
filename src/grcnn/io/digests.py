"""64-bit content digests. Checkpoints store them, so the hash function and its inputs must not change."""

import hashlib
from functools import lru_cache, partial
from pathlib import Path

create_hash = partial(hashlib.blake2b, digest_size=8)


def compute_digest(content: bytes) -> str:
    return create_hash(content).hexdigest()


def hash_file(path: str) -> hashlib.blake2b:
    """Return a hash of the file's bytes that may be updated further. All its pages and regions share one read."""
    return _hash_file_version(*get_file_version(path)).copy()


def get_file_version(path: str) -> tuple[Path, int, int]:
    """Return a cache key that changes whenever the file does."""
    status = (file := Path(path).absolute()).stat()
    return file, status.st_ctime_ns, status.st_size


@lru_cache(maxsize=256)
def _hash_file_version(path: Path, _change_time: int, _size: int) -> hashlib.blake2b:
    return create_hash(path.read_bytes())
