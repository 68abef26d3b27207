"""Convolutions fused with the BatchNorms, activations, gates and sums around them, for x86 CPUs.

`tracing` records the layers once, and `lowering` cuts the graph into the fused operators of `ir`. An operator is
computed in bands of rows that fit the cache (`forward`, `backward`), by `programs` of small kernels (`elementwise`,
`gemm`) that LLVM compiles. `scheduler` runs the bands on torch's OpenMP threads.
"""
