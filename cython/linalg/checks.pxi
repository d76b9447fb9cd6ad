# Reductions that every fit makes. Each is one pass without temporaries; in NumPy they would be
# most of the time of a small fit.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite


def all_finite(const double[::1] values):
    cdef Py_ssize_t i, faults = 0
    for i in range(values.shape[0]):
        faults += not fabs(values[i]) < INFINITY
    return faults == 0


def spreads(const double[::1, :] Y, double[::1] out):
    """The scale of each column: max(ptp(y), 1e-6 max|y|), or 1 for a column of zeros."""
    cdef Py_ssize_t i, j
    cdef double low, high
    for j in range(Y.shape[1]):
        low = high = Y[0, j]
        for i in range(Y.shape[0]):
            low, high = min(low, Y[i, j]), max(high, Y[i, j])
        out[j] = max(high - low, 1e-6 * max(high, -low)) or 1


cdef double column_error(
    Matrix R, Matrix C, Matrix Y, Py_ssize_t j, const double* scale, double norm
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double r = 0, c = 0, y = 0, probe = 0
    for i in range(R.rows):
        r = max(r, fabs(entry(R, i, j)[0]) * scale[i])
        c = max(c, fabs(entry(C, i, j)[0]) / scale[i])
        y = max(y, fabs(entry(Y, i, j)[0]) * scale[i])
        probe += 0 * (entry(R, i, j)[0] + entry(C, i, j)[0])
    return INFINITY if not isfinite(probe) else r / (norm * c + y) if r else 0


def backward_error(
    const double[::1, :] R,
    const double[::1, :] C,
    const double[::1, :] Y,
    const double[::1] scale,
    double norm,
    double[::1] out,
):
    """|S r| / (norm |c / S| + |S y|) in the infinity norm, for each column; infinite if c or r
    is not finite."""
    cdef Matrix r = as_matrix[double](R), c = as_matrix[double](C), y = as_matrix[double](Y)
    cdef Py_ssize_t j
    for j in range(r.cols):
        out[j] = column_error(r, c, y, j, &scale[0], norm)


cdef double largest_cancellation(
    Matrix C, const double* spread, const double* scale, double norm
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double largest, worst = 0, least = INFINITY
    for i in range(C.rows):
        least = min(least, scale[i])
    for j in range(C.cols):
        largest = 0
        for i in range(C.rows):
            largest = max(largest, fabs(entry(C, i, j)[0]))
        worst = max(worst, largest / spread[j])
    return DBL_EPSILON * norm / (least * least) * worst


def cancellation_bound(
    const double[::1, :] C, const double[::1] spread, const double[::1] scale, double norm
):
    """A bound on eps · max(|K| |c|) / spread over the columns, from the `norm` of S A S."""
    return largest_cancellation(as_matrix[double](C), &spread[0], &scale[0], norm)
