"""himalaya's banded ridge at its fastest on a CPU: precomputed kernels, in float32."""

from typing import Any, Self

import numpy as np
from himalaya.kernel_ridge import MultipleKernelRidgeCV

SEARCH = {"n_iter": 20, "alphas": np.logspace(0, 5, 11), "progress_bar": False}


class Banded:
    def __init__(self, bands: list[range], cv: int) -> None:
        self.bands = [slice(band.start, band.stop) for band in bands]
        self.model = MultipleKernelRidgeCV(
            "precomputed", solver_params=SEARCH, cv=cv, random_state=0
        )

    def fit(self, X: Any, y: Any) -> Self:
        self.X = X.astype(np.float32)
        self.model.fit(self._kernels(self.X), y.astype(np.float32))
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(self._kernels(X.astype(np.float32)))

    def _kernels(self, X: Any) -> Any:
        return np.stack([X[:, band] @ self.X[:, band].T for band in self.bands])
