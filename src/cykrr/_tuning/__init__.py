"""Chooses a model by its error on held-out rows."""

from cykrr._tuning.options import EXTRAS, SearchOptions
from cykrr._tuning.results import Results
from cykrr._tuning.search import error_surface, tune

__all__ = ["EXTRAS", "Results", "SearchOptions", "error_surface", "tune"]
