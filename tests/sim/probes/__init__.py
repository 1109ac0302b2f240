"""Small kernels of one instruction each, whose results must be the same bits as on an H100.

`python -m sim.probes LIBRARY` runs them through a CUDA runtime and prints a digest of each result,
or with `--whole` all its bytes. h100.txt is that output for NVIDIA's libcudart on an H100, or
on an H200, which is the same chip.
"""
