"""CPU kernels. Each is serial and releases the GIL; `core.blocks` runs them on threads."""
