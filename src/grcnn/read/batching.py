"""Runs a recognition network on prepared lines of different widths."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import batched

import numpy as np

from grcnn.models.configs.recognition import InkConfig, RecognizerConfig
from grcnn.runtime.predictor import Runner
from grcnn.transforms.preprocessing import Preprocessing

_MAX_OUTPUT_VALUES = 1 << 25  # of one batch


def is_segmenter(network: RecognizerConfig) -> bool:
    return isinstance(network, InkConfig) and network.reader == "segmenter"


def append_segment_channel(inputs: np.ndarray, network: RecognizerConfig) -> np.ndarray:
    """Float [N, C, H, W] -> the same, with a last channel of piece indices if `network` is a segmenter."""
    if not is_segmenter(network):
        return inputs
    from grcnn.read.oversegmentation import compute_piece_map

    ink = inputs[:, -network.in_channels :].max(1)
    piece_maps = np.stack([compute_piece_map(np.ascontiguousarray(line)) for line in ink])
    return np.concatenate([inputs, piece_maps[:, None]], 1)


def run_network[K](
    lines: Mapping[K, np.ndarray], preprocessing: Preprocessing, runner: Runner
) -> Iterator[tuple[tuple[K, ...], np.ndarray]]:
    """Yield the keys and outputs of each batch of uint8 [H, W, C] `lines`.

    A batch has one width. Nothing is padded, so no line's output depends on the others.
    """
    network, keys_by_width = runner.network_config, defaultdict(list)
    for key, pixels in lines.items():
        keys_by_width[pixels.shape[1]].append(key)
    for width, same_width in keys_by_width.items():
        batch_size = max(1, _MAX_OUTPUT_VALUES // (width * max(64, network.num_classes)))
        for keys in batched(same_width, batch_size, strict=False):
            inputs = preprocessing.normalize(np.stack([lines[key] for key in keys]))
            yield keys, runner.run_batch(append_segment_channel(inputs, network))
