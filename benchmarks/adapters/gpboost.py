"""GPBoost's Vecchia approximation to a Gaussian process with a mean, as its guide sets it up."""

from typing import Any, Self

import numpy as np
from gpboost import GPModel


class Vecchia:
    def fit(self, X: Any, y: Any) -> Self:
        self.model = GPModel(gp_coords=X, cov_function="exponential", gp_approx="vecchia")
        self.model.fit(y, np.ones(len(y)))
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(gp_coords_pred=X, X_pred=np.ones(len(X)))["mu"]
