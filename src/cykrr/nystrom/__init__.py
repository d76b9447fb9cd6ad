"""Nyström's approximation: ridge regression on the whitened kernel values of a few centres.

Every step is a pass over a `Source` of rows, which sums a small result over its chunks. Arrays and
Dask collections differ only in who runs the chunks.
"""

from .fitting import fit
from .source import Source, read_source
from .survey import Survey, choose_centres

__all__ = ["Source", "Survey", "choose_centres", "fit", "read_source"]
