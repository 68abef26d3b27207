"""Downloads from the Hugging Face hub, with its library's cache, timeouts and retries. No file is a pickle."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grcnn.errors import InputError, UsageError
from grcnn.models.model_config import CONFIG_FILE, MODEL_DIRECTORY, WEIGHTS_FILE
from grcnn.utils.logging import logger

HUB_PREFIX = "hf-hub:"
_NAME_PATTERN = r"[A-Za-z0-9_]+(?:[.-][A-Za-z0-9_]+)*"
_MAX_TIMEOUT_SECONDS = 86_400
_SUBDIRECTORIES = (f"{MODEL_DIRECTORY}/", "")  # of a run directory, and of a checkpoint directory


class HubError(InputError):
    """The hub is unreachable, or does not serve the requested file."""


class _NotFoundError(HubError):
    pass


def download_weights(repository: str) -> Path:
    """Published weights never change, so the hub is contacted only on a cache miss."""
    return _find_cached_file(repository, WEIGHTS_FILE, None) or _download_file(repository, WEIGHTS_FILE, None)


def download_checkpoint(name: str) -> Path:
    """Return a local copy of `hf-hub:OWNER/NAME[@REVISION]`, from the repository's `model/` directory or its root."""
    if not (match := re.fullmatch(rf"{HUB_PREFIX}({_NAME_PATTERN}/{_NAME_PATTERN})(?:@(\S+))?", name)):
        raise UsageError(f"{name}: expected {HUB_PREFIX}OWNER/NAME or {HUB_PREFIX}OWNER/NAME@REVISION")
    repository, revision = match.groups()
    # The cached layout goes first: for it the library falls back to the cache at once, without retrying.
    first, second = sorted(_SUBDIRECTORIES, key=lambda s: not _find_cached_file(repository, s + CONFIG_FILE, revision))
    try:
        with suppress(_NotFoundError):
            return _download_checkpoint_files(repository, first, revision)
        return _download_checkpoint_files(repository, second, revision)
    except HubError as error:
        if revision or not (directory := _find_latest_cached_checkpoint(repository)):
            raise
        logger.warning(f"Using the last complete download, {directory}, because {error}")
        return directory


def _download_checkpoint_files(repository: str, subdirectory: str, revision: str | None) -> Path:
    config_path = _download_file(repository, subdirectory + CONFIG_FILE, revision)
    if b'"format_version"' not in config_path.read_bytes():
        raise InputError(
            f"{HUB_PREFIX}{repository}: not a grcnn checkpoint; for timm's ResNets, train with `model='gated_NAME'`"
        )
    commit = config_path.parents[subdirectory.count("/")].name  # so that both files are of one commit
    return _download_file(repository, subdirectory + WEIGHTS_FILE, commit).parent


def _find_latest_cached_checkpoint(repository: str) -> Path | None:
    """An interrupted update leaves the branch pointing at a snapshot without weights."""
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    weights = [path for subdirectory in _SUBDIRECTORIES for path in snapshots.glob(f"*/{subdirectory}{WEIGHTS_FILE}")]
    complete = [path for path in weights if path.is_file() and path.with_name(CONFIG_FILE).is_file()]
    return max(complete, key=lambda path: path.lstat().st_mtime).parent if complete else None


def _find_cached_file(repository: str, filename: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, filename, revision=revision)
    return Path(path) if isinstance(path, str) else None


def _download_file(repository: str, filename: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        with _configure_client():
            return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the exception types depend on the library's HTTP client
        name = HUB_PREFIX + repository
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        status = getattr(response, "status_code", None)
        if status in (401, 403, 404):
            raise _NotFoundError(
                f"{name}: the hub returned HTTP {status} for {filename}; check the name, or set HF_TOKEN"
            ) from error
        if isinstance(error, OSError) and error.filename:
            raise HubError(f"{name}: cannot be cached in {error.filename} ({error.strerror}); set HF_HOME") from error
        cause = f"returned HTTP {status}; try again later" if status else "cannot be reached; connect once"
        raise HubError(f"{name}: not in the cache, and the Hugging Face hub {cause}") from error


@contextmanager
def _configure_client() -> Iterator[None]:
    """Disable telemetry, and cap `HF_HUB_ETAG_TIMEOUT`: over 24 days, it overflows the HTTP client's poll call."""
    from huggingface_hub import constants

    previous = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = True, min(previous[1], _MAX_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = previous
