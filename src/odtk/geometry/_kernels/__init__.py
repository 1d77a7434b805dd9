"""The Numba (CPU) and Triton (GPU) kernels behind the public geometry functions."""
