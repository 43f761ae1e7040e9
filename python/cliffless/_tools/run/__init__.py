"""`cliffless run`: an unchanged script on our kernels, then a summary of its layers."""
