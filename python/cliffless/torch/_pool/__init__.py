"""PyTorch's pooling on our kernels."""
