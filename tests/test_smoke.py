import numpy as np

from cykrr import RBF, KRRModel


def test_two_rows():
    X = [[1, 2, 3], [0.1, 0.2, 0.3]]
    model = KRRModel(RBF(lengthscale=1.0), 1.0).fit(X, [0.9, 0.6])
    np.testing.assert_allclose(model.predict(X), [0.450515843950, 0.300774880407], atol=1e-12)
