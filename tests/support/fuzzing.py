"""A seeded mutation fuzzer for the parsers.

    PYTHONPATH=tests python -m support.fuzzing coco 600    # runs one parser for 600 CPU-seconds

A case may be accepted, or refused with an error of the project's own. Anything else is a failure.
"""

# ruff: noqa: SIM905, RUF001

import argparse
import faulthandler
import io
import json
import os
import random
import re
import resource
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from grcnn.errors import GrcnnError
from grcnn.gtn import GraphError
from support.fuzzed_parsers import IMAGE_BYTES, IMAGE_NAMES, PARSERS

MEMORY_CAP = 4 * 2**30
_MAX_CASE_SECONDS = 10  # CPU-seconds for a case
_USE_PROBABILITY = 0.1  # using what was parsed costs many times as much as parsing it
_MAX_FILE_BYTES, _MAX_PARENT_BYTES, _MAX_PARENTS = 200_000, 3000, 200
_tokens = lru_cache(1000)(re.compile(rb"-?[0-9]+(?:\.[0-9]+)?|[A-Za-z_\x80-\xff]+|.", re.DOTALL).findall)
_NUMBER = re.compile(rb"-?[0-9]+(?:\.[0-9]+)?")
_NUMBERS = [
    *"0 -0 1 -1 2 3 0.5 -0.5 007 255 256 65536 2147483646 2147483647 2147483648 4294967296 9223372036854775808".split(),
    *"1e9 1e38 1e39 1e99 -1e99 1e154 1e308 -1e308 1.7e308 1e999 -1e999 1e-30 1e-308 5e-324 1e-999".split(),
    *"nan NaN inf -inf Infinity null true 0x10 1_000 +1 1. .5 1,5 1e ٣ ² １".split(),
    *("9" * 30, "9" * 400, "9" * 5000, "0." + "0" * 400 + "1"),
]
_SPECIAL_STRINGS = [
    *"\0\t\n\r\x0b\x0c\x1b\x1c\x7f\x85\xa0\u0301\u200b\u202e\u2028\ufeff\uffff\U0001f600éßİǆﬁ٣م字",
    *"\"'\\/,;:#*?%$&<>[]{}()|. ",
    *("\r\n", '""', "\\ud800", "\\u0000", "\\n", "&#0;", "&amp;", "../", "~", "%s", "{0}", "x" * 300),
]
_BRACKETS = [(b"[", b"]"), (b'{"a":', b"}"), (b"{a=", b"}"), (b"(", b")"), (b"(", b")*"), (b"<a>", b"</a>")]
_VALUES = [None, True, 0, -1, 1.5, 1e308, -1e308, 2**64, "", " ", "1", "nan", "\0", [], {}, [[]], [None], {"x": 1}]


class Outcome(NamedTuple):
    files: dict[str, bytes]
    accepted: bool
    failure: str | None  # its type and location, for deduplication
    details: str
    seconds: float  # of CPU, in the product


class _Hang(BaseException):
    """Not an Exception, so that no parser can catch it."""


def iter_outcomes(
    name: str, seed: int, directory: Path, seconds: float = 0, use_probability: float = 1
) -> Iterator[Outcome]:
    """Run each seed sample, then mutants indefinitely. Some accepted mutants become parents of later ones.

    `seconds` limits a mutant's CPU time, unless 0. `use_probability` is that of also using the parsed value.
    """
    parser, rng = PARSERS[name], random.Random(f"{name}/{seed}")
    for image_name in IMAGE_NAMES:
        _write(directory / image_name, IMAGE_BYTES)
    samples = [
        {file: text if isinstance(text, bytes) else text.encode() for file, text in sample.items()}
        for sample in parser.samples
    ]
    yield from (
        _run_case(name, files, directory, 0, True) for files in samples
    )  # no time limit, as kernels may compile
    parents = list(samples)
    while True:
        files = dict(rng.choice(rng.choice((samples, parents))))
        for _ in range(rng.choice((1, 1, 1, 1, 2, 2, 3, 6))):
            file = rng.choice(list(files))
            other = rng.choice(list(rng.choice(samples).values()))
            files[file] = _mutate(files[file], other, parser.words, rng)[:_MAX_FILE_BYTES]
            if len(files[file]) > _MAX_PARENT_BYTES:
                break
        yield (outcome := _run_case(name, files, directory, seconds, rng.random() < use_probability))
        if outcome.accepted and sum(map(len, files.values())) < _MAX_PARENT_BYTES and rng.random() < 0.2:
            parents.append(files)
            if len(parents) > _MAX_PARENTS:
                parents.pop(rng.randrange(len(parents)))


def _run_case(name: str, files: dict[str, bytes], directory: Path, seconds: float, is_used: bool) -> Outcome:
    for file, content in files.items():
        _write(directory / file, content)
    first, accepted, failure, details = directory / next(iter(files)), False, None, ""
    with _guard_case(directory, seconds):
        start_time = time.thread_time()
        try:
            parsed = PARSERS[name].parse(first)
            if is_used:
                PARSERS[name].use(parsed)
            accepted = True
        except (GrcnnError, GraphError) as error:
            details = str(error)
        except (Exception, _Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if f"{os.sep}grcnn{os.sep}" in frame.filename][-1:] or frames[-1:]
            failure = f"{type(error).__name__} in {Path(last[0].filename).name}, {last[0].name}"
            details = "".join(traceback.format_list(frames[-6:])) + repr(error)[:300]
        elapsed = time.thread_time() - start_time
    for file in files:
        (directory / file).unlink()
    return Outcome(files, accepted, failure, details, elapsed)


@contextmanager
def _guard_case(directory: Path, seconds: float) -> Iterator[None]:
    """Warnings and slowness raise. A mutated path may be any directory, so only the case's own can be listed."""

    def hang(*_):
        raise _Hang

    def scan(path):
        if not f"{os.path.normpath(path)}/".startswith(f"{directory}/"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    previous_handler, scandir = signal.signal(signal.SIGPROF, hang), os.scandir
    os.scandir = scan
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="error"), redirect_stderr(io.StringIO()):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
        os.scandir = scandir


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except FileNotFoundError:
        path.parent.mkdir(parents=True)
        path.write_bytes(content)


def _mutate(content: bytes, other: bytes, words: list[str], rng: random.Random) -> bytes:
    kind = rng.random()
    if kind < 0.4 and content.startswith((b"{", b"[")):
        try:
            return json.dumps(_mutate_value(json.loads(content), rng)).encode()
        except ValueError, RecursionError:
            kind = rng.random()
    if kind < 0.25 and (numbers := list(_NUMBER.finditer(content))):
        number = rng.choice(_NUMBERS).encode()
        if rng.random() < 0.2:  # some bugs need several extremes at once
            return _NUMBER.sub(lambda match: number if rng.random() < 0.3 else match[0], content)
        start, end = rng.choice(numbers).span()
        return content[:start] + number + content[end:]
    if kind < 0.9:
        split = rng.choice((_tokens, _tokens, lambda text: text.splitlines(keepends=True)))
        return b"".join(_mutate_tokens(split(content) or [b""], split(other), words, rng))
    index = rng.randrange(len(content) + 1)
    if kind < 0.93:
        return content[:index]
    return content[:index] + bytes([rng.choice((0, 1, 128, 255, rng.randrange(256)))]) + content[index + 1 :]


def _mutate_tokens(pieces: list[bytes], others: list[bytes], words: list[str], rng: random.Random) -> list[bytes]:
    start = rng.randrange(len(pieces))
    end = start + rng.choice((0, 1, 1, 1, 2, 3, 8))
    run, index = b"".join(pieces[start:end]), rng.randrange(len(others))
    word = rng.choice(rng.choice((words, words, _SPECIAL_STRINGS))).encode()
    if rng.random() < 0.03:
        times, (opening, closing) = rng.choice((30, 400, 3000, 40_000)), rng.choice(_BRACKETS)
        new = rng.choice((run[:100] * times, word * times + run, opening * times + run + closing * times))
    else:
        borrowed = b"".join(others[index : index + rng.choice((1, 2, 5))])
        new = rng.choice((b"", run * 2, run.swapcase(), word, word + run, borrowed, rng.choice(pieces)))
    return [*pieces[:start], new, *pieces[end:]]


def _mutate_value(value, rng: random.Random):
    """JSON that is still JSON, with one place changed."""
    if value and isinstance(value, list | dict) and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = _mutate_value(value[key], rng)
        return value
    if isinstance(value, int | float) and rng.random() < 0.5:
        return rng.choice((-1, 1)) * rng.choice((1, 100, 10.0 ** rng.randint(-323, 308)))
    if isinstance(value, str) and rng.random() < 0.5:
        return value + rng.choice(_SPECIAL_STRINGS)
    return rng.choice([*_VALUES, [value], [value, value], {"points": value}, {"strokes": value}])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("parser", choices=PARSERS)
    options.add_argument("seconds", type=float)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--keep", type=Path, help="a directory for the files of each failure")
    arguments = options.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()  # after a crash, the case is still in its temporary directory
    failures, accepted, parser_seconds = set(), 0, 0
    with tempfile.TemporaryDirectory(prefix="fuzzing-") as directory:
        cases = iter_outcomes(
            arguments.parser, arguments.seed, Path(directory, "set"), _MAX_CASE_SECONDS, _USE_PROBABILITY
        )
        for _, sample in zip(PARSERS[arguments.parser].samples, cases, strict=False):
            assert sample.accepted, sample.details
        start_time = time.process_time()
        for number, outcome in enumerate(cases, 1):
            accepted, parser_seconds = accepted + outcome.accepted, parser_seconds + outcome.seconds
            if outcome.failure and outcome.failure not in failures:
                failures.add(outcome.failure)
                print(f"FAILURE {arguments.parser}, case {number}: {outcome.failure}\n{outcome.details}", flush=True)
                for file, content in outcome.files.items() if arguments.keep else ():
                    _write(arguments.keep / f"{arguments.parser}-{arguments.seed}-{number}" / file, content)
            if (elapsed := time.process_time() - start_time) >= arguments.seconds:
                break
    times = f"{elapsed:.0f} s ({parser_seconds:.0f} s in the product)"
    print(f"{arguments.parser}: {number:,} cases, {accepted / number:.0%} accepted, {times}, {len(failures)} failures")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
