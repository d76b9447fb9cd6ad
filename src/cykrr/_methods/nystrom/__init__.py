"""Nyström's approximation: ridge regression on the whitened kernel values of a few centres.

Williams and Seeger, "Using the Nyström method to speed up kernel machines" (2001). Every step is a
pass over a `Source` of rows, which sums a small result over its chunks.
"""
