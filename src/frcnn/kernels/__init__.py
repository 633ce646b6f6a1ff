"""NMS and RoI pooling: Numba for the CPU, Triton for CUDA, plain tensors for the rest."""
