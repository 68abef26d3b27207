"""A compact set of 64-bit digests, with no false negatives and a known false-positive rate."""

import math
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

_BITS_PER_ITEM = 32  # a false-positive rate of 2e-7
_BIT_BUDGET = 1 << 22  # 512 KiB; larger sets get fewer bits per item, down to one


class BloomFilter(msgspec.Struct, frozen=True):
    bits: bytes  # base64 in JSON
    hash_count: Annotated[int, msgspec.Meta(ge=1, le=64)]

    @classmethod
    def from_digests(cls, digests: np.ndarray) -> BloomFilter:
        """`digests` is uint64, [N], and uniformly distributed."""
        item_count = len(digests := np.unique(digests))
        bit_count = 8 * math.ceil(max(min(_BITS_PER_ITEM * item_count, _BIT_BUDGET), item_count) / 8)
        hash_count = max(1, round(math.log(2) * bit_count / max(item_count, 1)))
        bits = np.zeros(bit_count, bool)
        for positions in _iter_positions(digests, hash_count, bit_count):
            bits[positions] = True
        return cls(np.packbits(bits).tobytes(), hash_count)

    @property
    def false_positive_rate(self) -> float:
        return (int.from_bytes(self.bits).bit_count() / max(8 * len(self.bits), 1)) ** self.hash_count

    def contains(self, digests: np.ndarray) -> np.ndarray:
        """uint64, [N] -> bool, [N]."""
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8)).view(bool)
        matches = np.full(len(digests), bool(self.bits))
        for positions in _iter_positions(digests, self.hash_count, len(bits)):
            matches &= bits[positions]
        return matches


def _iter_positions(digests: np.ndarray, hash_count: int, bit_count: int) -> Iterator[np.ndarray]:
    """Each digest seeds a 64-bit linear congruential generator (Knuth's MMIX), whose high bits give the positions."""
    state = digests
    for _ in range(hash_count if bit_count else 0):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        yield (state >> np.uint64(24)) % np.uint64(bit_count)
