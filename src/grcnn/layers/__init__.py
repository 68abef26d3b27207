"""The gated recurrent convolutional layer and its parts."""

from grcnn.layers.deformable import DeformableConv2d
from grcnn.layers.recurrent import Gate, RecurrentLayer
from grcnn.layers.selective_kernel import SelectiveKernel
from grcnn.layers.transition import Transition

__all__ = ["DeformableConv2d", "Gate", "RecurrentLayer", "SelectiveKernel", "Transition"]
