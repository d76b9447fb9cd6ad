"""Kernel matrices as things to multiply by and to factor, never formed whole."""
