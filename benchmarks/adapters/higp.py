"""HiGP: conjugate gradients with its AFN preconditioner, on a stored RBF matrix.

It has no fit. Its cheapest solve predicts one row, which takes two right-hand sides.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from higp_cext import gpr_prediction_

GAUSSIAN = 1
RANK = 500  # with this fill, 2.8 times as fast as the defaults on 5,000 rows of protein
SOLVER = {"mvtype": 1, "afn_lfil": 50, "niter": 2_000, "tol": 1e-8, "seed": 0}


def solver(kernel: str, gamma: float, alpha: float) -> Callable[[Any, Any, Any], Any]:
    # The length, the amplitude and the noise, each before HiGP's softplus.
    parameters = np.log(np.expm1([(2 * gamma) ** -0.5, 1, alpha]))

    def predict(X: Any, y: Any, Z: Any) -> Any:
        options = SOLVER | {"afn_rank": min(RANK, len(X) // 4)}  # a rank over n crashes it
        return gpr_prediction_(X.T.copy(), y, Z.T.copy(), GAUSSIAN, parameters, **options)[0]

    return predict
