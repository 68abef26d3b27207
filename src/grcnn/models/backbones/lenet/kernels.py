"""Numba kernels for online SGD on LeNet-5. PyTorch's dispatch overhead alone is twenty times their run time.

Feature maps are flattened. A convolution's output keeps its input's row length, so that the inner loops are long and
contiguous; the last four columns of each row are then unused, and their gradient is 0.
"""

from functools import partial

import numpy as np

from grcnn.models.backbones.lenet import network
from grcnn.utils.jit import inline_kernel, kernel

type Layer = tuple[np.ndarray, ...]  # weights [rows, _], biases, and the learning rates of each

_A, _S = np.float32(network.AMPLITUDE), np.float32(network.SLOPE)
_ZERO, _TWO, _SATURATED = np.float32(0), np.float32(2), np.float32(6.297)
# Lambert's continued fraction for tanh, truncated at an error of 7e-6. The library's tanh is not vectorized.
_NUMERATOR = tuple(map(np.float32, (34459425, 4729725, 135135, 990, 1)))
_DENOMINATOR = tuple(map(np.float32, (34459425, 16216200, 945945, 13860, 45)))

vectorized = partial(kernel, reorder=True)


@vectorized
def run_online_sgd(
    patterns: np.ndarray,
    targets: np.ndarray,
    layers: tuple[Layer, ...],
    tables: tuple[np.ndarray, np.ndarray],
    codes: np.ndarray,
    reject_penalty: float,
) -> float:
    """Update `layers` in place after each of `patterns`, [N, C, 1024], and return the mean loss.

    The loss is equation 9 with `reject_penalty` as j; at minus infinity it is equation 8.
    """
    c1, s2, c3, s4, c5, f6 = layers
    x1, x2, x3, x4 = _make_zeros(6, 1024), _make_zeros(6, 196), _make_zeros(16, 196), _make_zeros(16, 25)
    x5, x6 = _make_zeros(1, 120), _make_zeros(1, 84)
    d1, d2, d3, d4 = _make_zeros(6, 4 + 1024), _make_zeros(6, 196), _make_zeros(16, 4 + 196), _make_zeros(16, 25)
    d5, d6, no_gradient = _make_zeros(1, 120), _make_zeros(1, 84), _make_zeros(0, 0)
    total = 0.0
    for sample in range(len(patterns)):
        x0 = patterns[sample]
        _convolve(c1, tables[0], 32, x0, x1)
        _subsample(s2, 14, x1, x2)
        _convolve(c3, tables[1], 14, x2, x3)
        _subsample(s4, 5, x3, x4)
        _apply_linear(c5, x4.ravel(), x5)
        _apply_linear(f6, x5[0], x6)
        total += _compute_loss(x6[0], codes, targets[sample], reject_penalty, d6[0])
        _update_linear(f6, x5[0], x6[0], d6[0], d5[0])
        _update_linear(c5, x4.ravel(), x5[0], d5[0], d4.ravel())
        _update_subsampling(s4, 5, x3, x4, d4, d3)
        _update_convolution(c3, tables[1], 14, x2, d3, d2)
        _update_subsampling(s2, 14, x1, x2, d2, d1)
        _update_convolution(c1, tables[0], 32, x0, d1, no_gradient)
    return total / len(patterns)


@inline_kernel
def _make_zeros(maps: int, units: int) -> np.ndarray:
    return np.zeros((maps, units), np.float32)


@inline_kernel
def _activation_slope(output: np.float32) -> np.float32:
    return _S * (_A - output * output / _A)


@vectorized
def _apply_activation(maps: np.ndarray) -> None:
    sums = maps.ravel()
    for offset in range(len(sums)):
        x = min(max(_S * sums[offset], -_SATURATED), _SATURATED)
        y = x * x
        numerator = _NUMERATOR[0] + y * (_NUMERATOR[1] + y * (_NUMERATOR[2] + y * (_NUMERATOR[3] + y * _NUMERATOR[4])))
        denominator = _DENOMINATOR[0] + y * (
            _DENOMINATOR[1] + y * (_DENOMINATOR[2] + y * (_DENOMINATOR[3] + y * _DENOMINATOR[4]))
        )
        sums[offset] = _A * x * numerator / denominator


@vectorized
def _convolve(layer: Layer, table: np.ndarray, side: int, x: np.ndarray, out: np.ndarray) -> None:
    weights, biases = layer[:2]
    for index in range(len(out)):
        out[index] = biases[index]
    for index in range(len(table)):
        sums = out[table[index, 0]]
        for row in range(5):
            source, (a, b, c, d, e) = x[table[index, 1], row * side :], weights[index, 5 * row : 5 * row + 5]
            for offset in range((side - 4) * side - 4):
                sums[offset] += (
                    a * source[offset]
                    + b * source[offset + 1]
                    + c * source[offset + 2]
                    + d * source[offset + 3]
                    + e * source[offset + 4]
                )
    _apply_activation(out)


@vectorized
def _subsample(layer: Layer, side: int, x: np.ndarray, out: np.ndarray) -> None:
    weights, biases = layer[:2]
    length = 2 * side + 4
    for index in range(len(out)):
        for row in range(side):
            upper, lower = x[index, 2 * row * length :], x[index, (2 * row + 1) * length :]
            for column in range(side):
                block = upper[2 * column] + upper[2 * column + 1] + lower[2 * column] + lower[2 * column + 1]
                out[index, row * side + column] = weights[index, 0] * block + biases[index]
    _apply_activation(out)


@vectorized
def _apply_linear(layer: Layer, x: np.ndarray, out: np.ndarray) -> None:
    weights, biases = layer[:2]
    for unit in range(len(biases)):
        total = biases[unit]
        for offset in range(len(x)):
            total += weights[unit, offset] * x[offset]
        out[0, unit] = total
    _apply_activation(out)


@kernel
def _compute_loss(x: np.ndarray, codes: np.ndarray, target: int, reject_penalty: float, gradient: np.ndarray) -> float:
    gradient[:] = _TWO * (x - codes[target])
    if reject_penalty == -np.inf:
        return np.square(gradient).sum() / 4
    penalties = np.square(x - codes).sum(1).astype(np.float64)
    lowest = min(reject_penalty, penalties.min())
    exponentials = np.exp(lowest - penalties)
    partition = exponentials.sum() + np.exp(lowest - reject_penalty)
    for index in range(len(codes)):
        gradient -= 2 * exponentials[index] / partition * (x - codes[index])
    return penalties[target] - lowest + np.log(partition)


@vectorized
def _update_linear(layer: Layer, x: np.ndarray, out: np.ndarray, d_out: np.ndarray, d_x: np.ndarray) -> None:
    weights, biases, weight_lrs, bias_lrs = layer
    d_x[:] = 0
    for unit in range(len(biases)):
        d_sum = d_out[unit] * _activation_slope(out[unit])
        biases[unit] -= bias_lrs[unit] * d_sum
        for offset in range(len(x)):
            d_x[offset] += weights[unit, offset] * d_sum
            weights[unit, offset] -= weight_lrs[unit, offset] * d_sum * x[offset]


@vectorized
def _update_subsampling(
    layer: Layer, side: int, x: np.ndarray, out: np.ndarray, d_out: np.ndarray, d_sums: np.ndarray
) -> None:
    """Write the gradient of the pre-activations of `x` into `d_sums`, after four leading zeros."""
    weights, biases, weight_lrs, bias_lrs = layer
    length = 2 * side + 4
    for index in range(len(out)):
        d_weight = d_bias = _ZERO
        for row in range(2 * side):
            source, d_input = x[index, row * length :], d_sums[index, 4 + row * length :]
            outputs, d_outputs = out[index, row // 2 * side :], d_out[index, row // 2 * side :]
            for column in range(side):
                d_sum = d_outputs[column] * _activation_slope(outputs[column])
                d_bias += d_sum / _TWO  # each block is visited in two rows
                for offset in (2 * column, 2 * column + 1):
                    d_weight += d_sum * source[offset]
                    d_input[offset] = weights[index, 0] * d_sum * _activation_slope(source[offset])
        weights[index, 0] -= weight_lrs[index, 0] * d_weight
        biases[index] -= bias_lrs[index] * d_bias


@vectorized
def _update_convolution(
    layer: Layer, table: np.ndarray, side: int, x: np.ndarray, d_sums: np.ndarray, d_x: np.ndarray
) -> None:
    weights, biases, weight_lrs, bias_lrs = layer
    d_x[:] = 0
    for index in range(len(biases)):
        biases[index] -= bias_lrs[index] * d_sums[index].sum()
    for index in range(len(table)):
        d = d_sums[table[index, 0]]
        for row in range(5):
            source, first = x[table[index, 1], row * side :], 5 * row
            if len(d_x):
                d_input, (w0, w1, w2, w3, w4) = d_x[table[index, 1], row * side :], weights[index, first : first + 5]
                for offset in range((side - 4) * side):
                    d_input[offset] += (
                        w0 * d[offset + 4]
                        + w1 * d[offset + 3]
                        + w2 * d[offset + 2]
                        + w3 * d[offset + 1]
                        + w4 * d[offset]
                    )
            g0 = g1 = g2 = g3 = g4 = _ZERO
            for offset in range((side - 4) * side - 4):
                g0 += d[offset + 4] * source[offset]
                g1 += d[offset + 4] * source[offset + 1]
                g2 += d[offset + 4] * source[offset + 2]
                g3 += d[offset + 4] * source[offset + 3]
                g4 += d[offset + 4] * source[offset + 4]
            for column, gradient in enumerate((g0, g1, g2, g3, g4)):
                weights[index, first + column] -= weight_lrs[index, first + column] * gradient
