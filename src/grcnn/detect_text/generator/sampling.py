"""Random numbers, colors and noise fields for one generated image."""

import colorsys
from collections.abc import Mapping
from functools import cache
from random import Random

import cv2
import numpy as np

_NOISE_SIZE = 1024


@cache
def _get_noise_tile() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_NOISE_SIZE, _NOISE_SIZE), np.float32)


class Sampler(Random):
    """`random.Random` with the distributions that the layouts need."""

    def bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random()

    def choose_weighted[T](self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def sample_color(self, min_value: float = 0.0, max_value: float = 1.0) -> np.ndarray:
        """RGB in [0, 255]; about half of the colors are nearly gray."""
        saturation = self.uniform(0, 0.15) if self.bernoulli(0.45) else self.uniform(0.2, 1)
        return 255 * np.array(colorsys.hsv_to_rgb(self.random(), saturation, self.uniform(min_value, max_value)), "f4")

    def sample_noise(self, height: int, width: int, grain: float = 1.0) -> np.ndarray:
        """float32 [height, width] of about unit variance, correlated over `grain` pixels."""
        rows, columns = (min(int(side / grain) + 2, _NOISE_SIZE) for side in (height, width))
        top, left = self.randint(0, _NOISE_SIZE - rows), self.randint(0, _NOISE_SIZE - columns)
        noise = _get_noise_tile()[top : top + rows, left : left + columns]
        if grain == 1 and rows >= height and columns >= width:
            return noise[:height, :width]
        return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC if grain > 8 else cv2.INTER_LINEAR)
