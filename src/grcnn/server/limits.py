"""The resource limits of a server."""

from dataclasses import dataclass

MAX_PARTS = 10_000  # of a multipart form
MAX_PATTERN_LENGTH = 1000
MAX_LEXICON_LENGTH = 500_000  # characters
MAX_FIELDS_LENGTH = 100_000  # characters


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_upload_bytes: int = 50_000_000  # of one request's body
    max_pages: int = 200  # pages, images or stroke samples in one request
    max_requests: int = 128  # running or queued
    max_buffered_bytes: int = 500_000_000  # of the bodies of all those requests
    timeout_seconds: float = 600  # from a request's arrival to its last result
    idle_timeout_seconds: float = 20  # between two chunks of an upload
