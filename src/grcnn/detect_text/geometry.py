"""The encoding of a text line in the network's output, shared by the loss and the post-processing.

A line is a quadrilateral, clockwise from the top left of its text. Its kernel is the quadrilateral shrunk by a
fraction of its height, so that adjacent lines form separate connected components.
"""

OUTPUT_STRIDE = 4
KERNEL_STRIDE = 2
VERTICAL_SHRINK = 0.25  # of the line height, from the top and from the bottom
END_SHRINK = 0.15  # of the line height, from each end
REFERENCE_HEIGHT = 16.0

# Channels of the output. With a the angle of the baseline, clockwise from the x axis:
KERNEL_LOGITS = slice(0, 4)  # 2 x 2 subpixels, row by row
LOG_HEIGHT = 4  # log(height / REFERENCE_HEIGHT)
DIRECTION = slice(5, 7)  # cos a, sin a; its length falls to 0 where the text could as well be upside down
AXIS = slice(7, 9)  # cos 2a, sin 2a, which does not depend on that choice
SHEAR = 9  # the sides' displacement along the baseline, per unit of height downwards
