"""xRFM with default settings, on standardised numbers and plain dummies, as its README advises."""

import contextlib
import io
from typing import Any, Self

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from xrfm import xRFM

from .sklearn import dummies

VALIDATION_SHARE = 0.2


class Regressor:
    def fit(self, X: Any, y: Any) -> Self:
        self.columns, self.scaler = dummies(StandardScaler()), StandardScaler()
        X = self.columns.fit_transform(X).astype(np.float32)
        y = self.scaler.fit_transform(y[:, None]).astype(np.float32)
        X, X_val, y, y_val = train_test_split(X, y, test_size=VALIDATION_SHARE, random_state=0)
        self.model = xRFM(device="cpu", tuning_metric="mse", random_state=0, verbose=False)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self.model.fit(X, y, X_val, y_val)
        return self

    def predict(self, X: Any) -> Any:
        scaled = self.model.predict(self.columns.transform(X).astype(np.float32))
        return self.scaler.inverse_transform(scaled).ravel()
