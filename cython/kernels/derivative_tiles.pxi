# A distance kernel k = φ(|x - z|²) between values and derivatives.
#
# An observation is a row (z, l, b), which stands for b f(z) + l·∇f(z). With δ = x - z, its
# covariance with f(x) is b φ - 2 φ' l·δ, whose gradient by x is (2 φ' b - 4 φ'' l·δ) δ - 2 φ' l.
# So a value and a whole gradient cost O(d) for a pair.

cimport cython
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MIN
from libc.math cimport NAN
from libc.string cimport memcmp, memset


cdef struct Covariance:
    # Between f(x) and each observation of a strip. Its gradient is by_offset δ + by_direction l.
    double value[STRIP]
    double by_offset[STRIP]
    double by_direction[STRIP]


cdef inline double profile_bend(Profile profile, double r) noexcept nogil:
    """φ'' / φ', at the `radius` r. Where that is infinite, it multiplies a δ of 0."""
    if profile == DECAY:
        return -1
    if profile == MATERN_32:
        return -0.5 / (r + DBL_MIN)
    if profile == MATERN_52:
        return -0.5 / (1 + r)
    return NAN


cdef inline void map_covariance(
    Profile profile, const double* squares, const double* along, const double* b, Covariance* out
) noexcept nogil:
    cdef Py_ssize_t lane
    cdef double r, slope
    for lane in range(STRIP):
        r = radius(squares[lane]) if is_radial(profile) else squares[lane]
        slope = 2 * profile_slope(profile, r)
        out.value[lane] = b[lane] * profile_value(profile, r) - slope * along[lane]
        out.by_offset[lane] = slope * (b[lane] - 2 * along[lane] * profile_bend(profile, r))
        out.by_direction[lane] = -slope


cdef Covariance covariance(
    Profile profile, const double* x, const double* strip, Py_ssize_t d
) noexcept nogil:
    cdef double squares[STRIP]
    cdef double along[STRIP]
    cdef double offset
    cdef Covariance out
    cdef Py_ssize_t j, lane
    for lane in range(STRIP):
        squares[lane] = along[lane] = 0
    for j in range(d):
        for lane in range(STRIP):
            offset = x[j] - strip[j * STRIP + lane]
            squares[lane] += offset * offset
            along[lane] += offset * strip[(d + j) * STRIP + lane]
    # A constant first argument gives each profile a vector loop of its own.
    if profile == DECAY:
        map_covariance(DECAY, squares, along, strip + 2 * d * STRIP, &out)
    elif profile == MATERN_32:
        map_covariance(MATERN_32, squares, along, strip + 2 * d * STRIP, &out)
    else:
        map_covariance(MATERN_52, squares, along, strip + 2 * d * STRIP, &out)
    return out


cdef inline double covariance_slope(
    const Covariance* k, double x, const double* z, Py_ssize_t d, Py_ssize_t lane
) noexcept nogil:
    """By one feature, whose place in the strip is `z`."""
    return k.by_offset[lane] * (x - z[lane]) + k.by_direction[lane] * z[d * STRIP + lane]


cdef void observe_strip(Profile profile, Matrix X, const double* strip, Matrix out) noexcept nogil:
    """The kernel between a strip and the observations X, which are all at one point."""
    cdef Py_ssize_t d = X.cols // 2, part, first, j, lane
    cdef const double* x = entry(X, 0, 0)
    cdef Covariance k = covariance(profile, x, strip, d)
    cdef double slopes[FEATURE_BLOCK][STRIP]  # by some features, and then the values themselves
    cdef Matrix weights
    for part in range(ceil_div(d + 1, FEATURE_BLOCK)):
        first = part * FEATURE_BLOCK
        for j in range(first, min(first + FEATURE_BLOCK, d)):
            for lane in range(STRIP):
                slopes[j - first][lane] = covariance_slope(&k, x[j], strip + j * STRIP, d, lane)
        if d < first + FEATURE_BLOCK:
            slopes[d - first] = k.value
        weights = cols_of(X, d + first, FEATURE_BLOCK)
        gemm(1, weights, row_major(slopes[0], weights.cols, out.cols), part > 0, out)


@cython.final
cdef class DerivativeTiles(Tiles):
    """Tiles between observations. Consecutive rows of X at one point share most of their work."""

    cdef Profile profile
    cdef const double[:, ::1] values
    cdef Matrix X
    cdef Strips Z

    def __cinit__(self, Profile profile, const double[:, ::1] X, Strips Z):
        self.profile, self.values, self.X, self.Z = profile, X, as_matrix[double](X), Z
        self.rows, self.cols = self.X.rows, Z.rows
        self.height, self.area = LARGE_SIDE, LARGE_SIDE * LARGE_SIDE

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Matrix X = rows_of(self.X, row, tile.rows)
        cdef Py_ssize_t strip, i, first, size = X.cols // 2 * sizeof(double)
        for strip in range(ceil_div(tile.cols, STRIP)):
            first = 0
            for i in range(1, X.rows + 1):
                if i == X.rows or memcmp(entry(X, first, 0), entry(X, i, 0), size):
                    observe_strip(
                        self.profile, rows_of(X, first, i - first),
                        self.Z.memory.part(col // STRIP + strip),
                        block(tile, first, strip * STRIP, i - first, STRIP),
                    )
                    first = i


cdef void sum_strips(
    Profile profile, Matrix X, Strips Z, Matrix out, double* memory
) noexcept nogil:
    """`sum_covariances`, for a few rows that share each strip while it is in cache."""
    cdef Py_ssize_t d = X.cols, last = out.cols - 1, strip, i, j, part, lane
    cdef const double* z
    cdef double* sums
    cdef double own[LANES]
    cdef Covariance k
    memset(memory, 0, out.rows * out.cols * LANES * sizeof(double))
    for strip in range(ceil_div(Z.rows, STRIP)):
        z = Z.memory.part(strip)
        for i in range(X.rows):
            k, sums = covariance(profile, entry(X, i, 0), z, d), memory + i * out.cols * LANES
            for j in range(last):
                for lane in range(LANES):
                    own[lane] = sums[j * LANES + lane]
                for part in range(STRIP // LANES):
                    for lane in range(LANES):
                        own[lane] += covariance_slope(
                            &k, entry(X, i, j)[0], z + j * STRIP, d, part * LANES + lane
                        )
                for lane in range(LANES):
                    sums[j * LANES + lane] = own[lane]
            for part in range(STRIP // LANES):
                for lane in range(LANES):
                    sums[last * LANES + lane] += k.value[part * LANES + lane]
    for i in range(out.rows * out.cols):
        for lane in range(1, LANES):
            memory[i * LANES] += memory[i * LANES + lane]
        entry(out, 0, 0)[i] = memory[i * LANES]


def sum_covariances(
    Profile profile, const double[:, ::1] X, Strips Z, double[:, ::1] out, int threads
):
    """Sum f(x)'s covariances with all the observations Z, into the last column of `out`.

    Any columns before it get the gradient of that sum.
    """
    cdef Matrix x = as_matrix[double](X), result = as_matrix[double](out)
    cdef Py_ssize_t part, rows = min(SWEEP_ROWS, ceil_div(x.rows, threads))
    cdef Scratch memory = Scratch(threads, rows * result.cols * LANES)
    for part in prange(ceil_div(x.rows, rows), nogil=True, num_threads=threads, schedule="dynamic"):
        sum_strips(
            profile, rows_of(x, part * rows, rows), Z, rows_of(result, part * rows, rows),
            memory.part(threadid()),
        )
