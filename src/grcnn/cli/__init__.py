"""The `grcnn` command: a thin layer over `grcnn.api`, in modules of the same names."""
