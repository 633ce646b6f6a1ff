"""Kernels for NMS, RoI pooling and convolution: Numba for the CPU, Triton for CUDA."""
