"""scikit-learn's metadata routing. scikit-learn is imported only when it asks, or a caller does."""

import inspect
from typing import Any, Self

lazy from sklearn import get_config
lazy from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

Request = bool | str | None

UNCHANGED = "$UNCHANGED$"  # scikit-learn's own marker
ROUTED = ("fit", "partial_fit", "predict", "score")


class Routing:
    """Each argument of a method, but for X and y, is metadata that it can request."""

    def get_metadata_routing(self) -> Any:
        """Say which metadata each method takes from scikit-learn's tools.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            At first `groups` is requested, and the rest is an error until it is set.
        """
        if hasattr(self, "_metadata_request"):  # the name under which `clone` copies it
            return get_routing_for_object(self._metadata_request)
        requests = MetadataRequest(owner=type(self).__name__)
        for method in ROUTED:
            for name in self._metadata_names(method):
                getattr(requests, method).add_request(param=name, alias=name == "groups" or None)
        return requests

    def _metadata_names(self, method: str) -> list[str]:
        names = inspect.signature(getattr(self, method, lambda: None)).parameters
        return [name for name in names if name not in ("X", "y")]

    def _request(self, method: str, aliases: dict[str, Request]) -> Self:
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True)"
            )
        known, requests = self._metadata_names(method), self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in known:
                raise TypeError(f"{method} takes no {name!r}. It can request {known}.")
            if alias != UNCHANGED:
                getattr(requests, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = requests
        return self

    def set_fit_request(self, **requests: Request) -> Self:
        """Choose the metadata that scikit-learn's tools pass to `fit`.

        Parameters
        ----------
        **requests : bool, str or None
            For each argument, such as `sample_weight`: True to take it, False to leave it, another
            name to take it under, or None for an error if it is passed.

        Returns
        -------
        self
        """
        return self._request("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `score`."""
        return self._request("score", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `predict`."""
        return self._request("predict", requests)

    def set_partial_fit_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `partial_fit`."""
        return self._request("partial_fit", requests)
