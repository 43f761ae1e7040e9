"""PyTorch's recurrent layers on our kernels."""
