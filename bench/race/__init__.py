"""Races against stock PyTorch and Keras. They give the figures of the README."""
