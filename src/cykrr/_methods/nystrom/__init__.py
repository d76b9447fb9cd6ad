"""Nyström's approximation: ridge regression on the whitened kernel values of a few centres.

Every step is a pass over a `Source` of rows, which sums a small result over its chunks. Arrays and
Dask collections differ only in who runs the chunks.
"""

from cykrr._data.source import Source, read_source
from cykrr._data.summary import Survey, choose_centres
from cykrr._methods.nystrom.fitting import fit

__all__ = ["Source", "Survey", "choose_centres", "fit", "read_source"]
