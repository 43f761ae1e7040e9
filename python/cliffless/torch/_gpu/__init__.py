"""Candidates for the calls that are slow on NVIDIA GPUs, and the proof that each must give."""
