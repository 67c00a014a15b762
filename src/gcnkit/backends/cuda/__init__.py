"""The CUDA backend: Triton kernels, and training steps captured as CUDA graphs."""
