"""CUDA kernels, compiled by numba-cuda from the functions that the CPU compiles too."""
