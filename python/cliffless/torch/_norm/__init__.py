"""PyTorch's batch, group and instance norms on our kernels."""
