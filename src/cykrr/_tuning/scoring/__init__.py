"""Exact held-out scores, along alpha and along the scale."""
