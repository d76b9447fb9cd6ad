"""Python's threads, BLAS's settings, fork and Ctrl-C."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from threadpoolctl import threadpool_info, threadpool_limits

from cykrr import KRRModel, LinAlgError

X, y = sample(500)


def blas_threads():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


@pytest.fixture
def blas_settings_survive():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        yield
        assert blas_threads() == before


pytestmark = pytest.mark.usefixtures("blas_settings_survive")


def test_fits_on_several_python_threads():
    def fit(alpha):
        return KRRModel(alpha=alpha, n_threads=2).fit(X, y).predict(X)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, range(1, 13)))
    assert_allclose(found, list(map(fit, range(1, 13))), rtol=1e-13)


def test_one_model_on_several_python_threads():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(KRRModel().fit(X, y).predict_std, np.split(X, 10)))
    assert_allclose(np.concatenate(found), KRRModel().fit(X, y).predict_std(X))


def test_more_threads_than_there_is_work():
    found = KRRModel(n_threads=7).fit(X, y).predict(X)
    assert_allclose(found, KRRModel(n_threads=1).fit(X, y).predict(X))


def test_a_failed_fit_restores_blas():
    with pytest.raises(LinAlgError):
        KRRModel(alpha=0).fit(0 * X, y)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_after_a_fork(python):
    done = python("""
        import os, signal, numpy as np, cykrr
        X = np.random.default_rng(0).random((600, 3))
        fit = lambda: cykrr.KRRModel(n_threads=2).fit(X, X[:, 0]).dual_coef_
        first = fit()
        if not os.fork():
            signal.alarm(60)  # a child that hangs must not outlive the test
            os._exit(0 if (fit() == first).all() else 1)
        print(os.wait()[1], (fit() == first).all())
    """)
    assert done.stdout == "0 True\n"


@pytest.mark.parametrize("solver", ["cholesky", "lu", "mixed_cg", "lowrank_cg"])
def test_ctrl_c_leaves_the_earlier_fit(solver):
    model = KRRModel(gamma=0.5, alpha=0.01, solver=solver).fit(X, y)
    before, seconds_of_work = model.predict(X), sample(10_000, 20)
    ctrl_c = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted_fit():
        ctrl_c.start()
        model.fit(*seconds_of_work)

    try:
        with pytest.raises(KeyboardInterrupt):
            interrupted_fit()
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, previous)
    assert_array_equal(model.predict(X), before)
