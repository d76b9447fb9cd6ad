"""Banded ridge regression: a sum of kernels, with weights and an alpha for each target."""
