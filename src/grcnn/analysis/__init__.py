"""Analysis of gated networks, and tests of the paper's claims about them.

The functions take a module in eval mode and input tensors, [N, C, H, W]. A layer is identified by its module name.
"""

from grcnn.analysis.gates import GateStatistics, gate_statistics
from grcnn.analysis.hooks import gate_outputs, gates_held, recurrent_layers, states
from grcnn.analysis.receptive_field import Neuron, field_size, receptive_fields, sizes_by_object
from grcnn.analysis.size_tuning import SizeTuning, size_tuning

__all__ = [
    "GateStatistics",
    "Neuron",
    "SizeTuning",
    "field_size",
    "gate_outputs",
    "gate_statistics",
    "gates_held",
    "receptive_fields",
    "recurrent_layers",
    "size_tuning",
    "sizes_by_object",
    "states",
]
