"""Hot loops in Python, compiled by Numba. Importing this package does not import Numba.

`scalars`, `scores` and `shortlist` hold the logic that the CPU and CUDA share. It allocates
nothing: callers pass scratch buffers. `cpu` and `cuda` hold what drives it on each.
"""
