"""The random number generator of one image or batch."""

import math
from bisect import bisect
from collections.abc import Sequence
from random import Random


class Rng:
    """Built on `Random.random` alone, which is quick and is the one stream that Python keeps between versions."""

    def __init__(self, seed: str, difficulty: float) -> None:
        self.random = Random(seed).random
        self.difficulty = difficulty

    def bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def should_degrade(self, probability: float) -> bool:
        """True with `probability * difficulty`."""
        return self.random() < probability * self.difficulty

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def uniform_skewed_low(self, low: float, high: float) -> float:
        return low + (high - low) * self.random() ** 2

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random()

    def symmetric_noise(self, max_magnitude: float) -> float:
        return max_magnitude * (self.random() - self.random())

    def random_sign(self) -> int:
        return 1 if self.random() < 0.5 else -1

    def random_angle(self) -> float:
        return math.tau * self.random()

    def randrange(self, limit: int) -> int:
        return int(limit * self.random())

    def choice[T](self, items: Sequence[T]) -> T:
        return items[int(len(items) * self.random())]

    def weighted_choice[T](self, items: Sequence[T], cumulative_weights: Sequence[float]) -> T:
        return items[bisect(cumulative_weights, self.random() * cumulative_weights[-1], 0, len(items) - 1)]
