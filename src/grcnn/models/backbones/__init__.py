"""Classification networks, which also serve as backbones for detection and recognition."""
