"""The CPU backend: fused kernels and Winograd convolutions. Only `backend` is imported from outside."""
