"""PyTorch's convolutions on our kernels."""
