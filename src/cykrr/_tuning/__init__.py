"""Choosing the kernel, its scales and alpha by cross-validation."""
