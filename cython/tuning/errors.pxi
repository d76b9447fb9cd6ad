# The scores of many candidates, each from one pass or two over its residuals.

from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport fabs, sqrt


cdef void measure_target(
    const double[:, :, ::1] residuals,  # IN
    const double[:, ::1] y,  # IN
    const double[::1] weights,  # IN
    double pct_close,
    Py_ssize_t alpha,
    Py_ssize_t target,
    double[:, :, ::1] out,  # OUT
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double size, shrink, squares = 0, total = 0, close = 0, whole = 0
    for i in range(weights.shape[0]):
        size = fabs(residuals[alpha, target, i])
        total += weights[i] * size
        close += weights[i] * (size < fabs(y[target, i] * pct_close))
        whole += weights[i]
    shrink = whole / total if total > whole * DBL_MIN else 1  # so that no square overflows
    for i in range(weights.shape[0]):
        size = shrink * residuals[alpha, target, i]
        squares += weights[i] * size * size
    out[0, alpha, target] = sqrt(squares / whole) / shrink
    out[1, alpha, target] = total / whole
    out[2, alpha, target] = close / whole


def measure_errors(
    const double[:, :, ::1] residuals,
    const double[:, ::1] y,
    const double[::1] weights,
    double pct_close,
    double[:, :, ::1] out,
    int threads,
):
    """From (alphas, targets, rows) to (3, alphas, targets): the weighted RMSE, MAE and accuracy."""
    cdef Py_ssize_t index, targets = y.shape[0], count = residuals.shape[0] * targets
    for index in prange(count, nogil=True, num_threads=threads, schedule="static"):
        measure_target(residuals, y, weights, pct_close, index // targets, index % targets, out)
