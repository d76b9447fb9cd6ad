# Every built-in kernel is k(x, z) = profile(scale · Σ_j weight_j term(x_j, z_j) + offset).
# A new kernel is a term or a profile here, with its derivative.

from libc.math cimport pow, sqrt


cpdef enum Term:
    SQUARED_DIFFERENCE
    ABSOLUTE_DIFFERENCE
    PRODUCT
    CHI_SQUARED


cpdef enum Profile:
    DECAY
    MATERN_12
    MATERN_32
    MATERN_52
    POWER
    TANH


cdef inline double term_value(Term term, double x, double z) noexcept nogil:
    if term == SQUARED_DIFFERENCE:
        return (x - z) * (x - z)
    if term == ABSOLUTE_DIFFERENCE:
        return fabs(x - z)
    if term == PRODUCT:
        return x * z
    return (x - z) * (x - z) / (x + z + DBL_MIN)  # so that 0 / 0 is 0


cdef inline double term_slope(Term term, double x, double z) noexcept nogil:
    """The derivative of the term by x; 0 at a kink."""
    if term == SQUARED_DIFFERENCE:
        return 2 * (x - z)
    if term == ABSOLUTE_DIFFERENCE:
        return 1.0 if x > z else -1.0 if x < z else 0.0
    if term == PRODUCT:
        return z
    return (x - z) / (x + z + DBL_MIN) * (x + 3 * z) / (x + z + DBL_MIN)


cdef inline double radius(double squared) noexcept nogil:
    """The square root, capped where exp(-r) is 0, so that no infinity meets that 0."""
    return sqrt(1e6 if squared > 1e6 else squared)


cdef inline double profile_value(Profile profile, double s) noexcept nogil:
    cdef double r = radius(s)
    if profile == DECAY:
        return exp_negative(s)
    if profile == MATERN_12:
        return exp_negative(r)
    if profile == MATERN_32:
        return min(1.0, (1 + r) * exp_negative(r))
    if profile == MATERN_52:
        return min(1.0, (1 + r * (1 + r * (1.0 / 3))) * exp_negative(r))
    return tanh(s)


cdef inline double profile_slope(Profile profile, double s) noexcept nogil:
    """The derivative of the profile; 0 at a kink."""
    cdef double r = radius(s)
    if profile == DECAY:
        return -exp_negative(s)
    if profile == MATERN_12:
        return -0.5 * exp_negative(r) / r if r > 0 else 0
    if profile == MATERN_32:
        return -0.5 * exp_negative(r)
    if profile == MATERN_52:
        return (-1.0 / 6) * (1 + r) * exp_negative(r)
    return 1 - tanh(s) * tanh(s)


cdef inline void map_profile(
    Profile profile, bint slope, double scale, double offset, double* sums, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if slope:
        for i in range(count):
            sums[i] = scale * profile_slope(profile, scale * sums[i] + offset)
    else:
        for i in range(count):
            sums[i] = profile_value(profile, scale * sums[i] + offset)


cdef void map_power(
    double factor, double scale, double offset, double degree, double* sums, Py_ssize_t count
) noexcept nogil:
    """sums = factor (scale sums + offset)^degree, by squaring for a small integer degree."""
    cdef Py_ssize_t i, bit, exponent = <Py_ssize_t>min(degree, 16)
    cdef double base, result
    if exponent != degree or not 0 <= exponent < 16:
        for i in range(count):
            sums[i] = factor * pow(scale * sums[i] + offset, degree)
        return
    cdef double odd[4]
    for bit in range(4):
        odd[bit] = exponent >> bit & 1
    for i in range(count):
        base, result = scale * sums[i] + offset, factor
        for bit in range(4):
            result *= base if odd[bit] else 1
            base *= base
        sums[i] = result


@cython.final
cdef class Formula:
    """A kernel's term, profile and parameters. `weights` is None or has one entry per feature."""

    cdef readonly Term term
    cdef readonly Profile profile
    cdef readonly double scale, offset, degree
    cdef readonly object weights
    cdef const double[::1] weight_view
    cdef const double* weight  # NULL when every weight is 1

    def __cinit__(
        self, Term term, Profile profile, double scale, weights, double offset=0, double degree=1
    ):
        self.term, self.profile = term, profile
        self.scale, self.offset, self.degree, self.weights = scale, offset, degree, weights
        if weights is not None:
            self.weight_view = weights
            self.weight = &self.weight_view[0]

    cdef inline double weight_of(self, Py_ssize_t feature) noexcept nogil:
        return 1 if self.weight == NULL else self.weight[feature]

    cdef void finish(self, double* sums, Py_ssize_t count, bint slope) noexcept nogil:
        """Turn sums of terms into kernel values, or with `slope` into derivatives by the sum."""
        # A constant first argument gives each profile a vector loop of its own.
        if self.profile == DECAY:
            map_profile(DECAY, slope, self.scale, 0, sums, count)
        elif self.profile == MATERN_12:
            map_profile(MATERN_12, slope, self.scale, 0, sums, count)
        elif self.profile == MATERN_32:
            map_profile(MATERN_32, slope, self.scale, 0, sums, count)
        elif self.profile == MATERN_52:
            map_profile(MATERN_52, slope, self.scale, 0, sums, count)
        elif self.profile == TANH:
            map_profile(TANH, slope, self.scale, self.offset, sums, count)
        elif slope and self.degree:
            map_power(
                self.scale * self.degree, self.scale, self.offset, self.degree - 1, sums, count
            )
        else:
            map_power(not slope, self.scale, self.offset, self.degree, sums, count)

    def apply_profile(self, double[::1] sums):
        """Overwrite sums of terms with the kernel values that they give."""
        self.finish(&sums[0], sums.shape[0], False)
