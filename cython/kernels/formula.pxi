# Every built-in kernel is k(x, z) = profile(scale · Σ_j weight_j term(x_j, z_j) + offset).
#
# A new kernel is a term or a profile here, with its derivative. Every dispatch names each case and
# gives NaN for any other, so a forgotten branch is an error and never another kernel's values.

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport NAN, pow, sqrt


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


cdef enum:
    EXPONENT_BITS = 4  # of an integer degree that is raised by squaring


cdef inline real term_value(Term term, real x, real z) noexcept nogil:
    if term == SQUARED_DIFFERENCE:
        return (x - z) * (x - z)
    if term == ABSOLUTE_DIFFERENCE:
        return abs(x - z)
    if term == PRODUCT:
        return x * z
    if term == CHI_SQUARED:
        return (x - z) * (x - z) / (x + z + DBL_MIN)  # so that 0 / 0 is 0
    return NAN


cdef inline double term_slope(Term term, double x, double z) noexcept nogil:
    """The derivative of the term by x; 0 at a kink."""
    if term == SQUARED_DIFFERENCE:
        return 2 * (x - z)
    if term == ABSOLUTE_DIFFERENCE:
        return 1.0 if x > z else -1.0 if x < z else 0.0
    if term == PRODUCT:
        return z
    if term == CHI_SQUARED:
        return (x - z) / (x + z + DBL_MIN) * (x + 3 * z) / (x + z + DBL_MIN)
    return NAN


cdef inline real radius(real squared) noexcept nogil:
    """The square root, capped where exp(-r) is 0, so that no infinity meets that 0."""
    cdef real cap = 1e6
    return sqrt(cap if squared > cap else squared)


cdef inline bint is_radial(Profile profile) noexcept nogil:
    return profile == MATERN_12 or profile == MATERN_32 or profile == MATERN_52


cdef inline real profile_value(Profile profile, real s) noexcept nogil:
    """A radial profile takes the `radius` of the sum, and any other the sum itself."""
    cdef real one = 1, third = 1.0 / 3
    if profile == DECAY or profile == MATERN_12:
        return exp_negative(s)
    if profile == MATERN_32:
        return min(one, (one + s) * exp_negative(s))
    if profile == MATERN_52:
        return min(one, (one + s * (one + s * third)) * exp_negative(s))
    if profile == TANH:
        return tanh(s)
    return NAN


cdef inline real profile_slope(Profile profile, real s) noexcept nogil:
    """The derivative of the profile by the sum, at the argument of `profile_value`; 0 at a kink."""
    cdef real one = 1, half = 0.5, sixth = 1.0 / 6
    if profile == DECAY:
        return -exp_negative(s)
    if profile == MATERN_12:
        return -half * exp_negative(s) / s if s > 0 else 0
    if profile == MATERN_32:
        return -half * exp_negative(s)
    if profile == MATERN_52:
        return -sixth * (one + s) * exp_negative(s)
    if profile == TANH:
        return 1 - tanh(s) * tanh(s)
    return NAN


cdef inline void map_profile(
    Profile profile, bint slope, real scale, real offset, real* sums, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real factor = scale
    if is_radial(profile):  # in one loop, the chain of operations would be too long to overlap
        for i in range(count):
            sums[i] = radius(scale * sums[i])
        scale = 1
    if slope:
        for i in range(count):
            sums[i] = factor * profile_slope[real](profile, scale * sums[i] + offset)
    else:
        for i in range(count):
            sums[i] = profile_value[real](profile, scale * sums[i] + offset)


cdef void map_power(
    double factor, double scale, double offset, double degree, real* sums, Py_ssize_t count
) noexcept nogil:
    """sums = factor (scale sums + offset)^degree, by squaring for a small integer degree."""
    cdef Py_ssize_t i, bit, exponent
    cdef double base, result
    cdef double odd[EXPONENT_BITS]
    if not 0 <= degree < 1 << EXPONENT_BITS or degree != <int>degree:
        for i in range(count):
            sums[i] = factor * pow(scale * sums[i] + offset, degree)
        return
    exponent = <int>degree
    for bit in range(EXPONENT_BITS):
        odd[bit] = exponent >> bit & 1
    for i in range(count):
        base = scale * sums[i] + offset
        result = factor
        for bit in range(EXPONENT_BITS):
            result *= base if odd[bit] else 1
            base *= base
        sums[i] = result


@cython.final
cdef class Formula:
    """A kernel's term, profile and parameters. `weights` is None or has one entry per feature.

    With `slope`, its tiles hold the kernel's derivatives by the sum of terms.
    """

    cdef readonly Term term
    cdef readonly Profile profile
    cdef readonly double scale, offset, degree
    cdef readonly object weights
    cdef bint slope
    cdef const double[::1] weight_view
    cdef const double* weight  # NULL when every weight is 1

    def __cinit__(
        self, Term term, Profile profile, double scale, weights, double offset=0, double degree=1,
        bint slope=False,
    ):
        self.term = term
        self.profile = profile
        self.scale = scale
        self.offset = offset
        self.degree = degree
        self.slope = slope
        self.weights = weights
        if weights is not None:
            self.weight_view = weights
            self.weight = &self.weight_view[0]

    cdef inline double weight_of(self, Py_ssize_t feature) noexcept nogil:
        return 1 if self.weight == NULL else self.weight[feature]

    cdef void finish(self, double* sums, Py_ssize_t count, bint slope) noexcept nogil:
        finish_sums(self, sums, count, slope)

    def apply_profile(self, double[::1] sums):
        """Overwrite sums of terms with the kernel values that they give."""
        finish_sums(self, &sums[0], sums.shape[0], self.slope)

    def scaled(self, double factor, weights):
        """With its sums multiplied by a factor, and other weights."""
        return Formula(
            self.term, self.profile, factor * self.scale, weights, self.offset, self.degree
        )

    def derivative(self):
        return Formula(
            self.term, self.profile, self.scale, self.weights, self.offset, self.degree, True
        )


cdef void finish_sums(Formula formula, real* sums, Py_ssize_t count, bint slope) noexcept nogil:
    """Turn sums of terms into kernel values, or with `slope` into derivatives by the sum."""
    cdef double scale = formula.scale, offset = formula.offset, degree = formula.degree
    # A constant first argument gives each profile a vector loop of its own.
    if formula.profile == DECAY:
        map_profile[real](DECAY, slope, scale, 0, sums, count)
    elif formula.profile == MATERN_12:
        map_profile[real](MATERN_12, slope, scale, 0, sums, count)
    elif formula.profile == MATERN_32:
        map_profile[real](MATERN_32, slope, scale, 0, sums, count)
    elif formula.profile == MATERN_52:
        map_profile[real](MATERN_52, slope, scale, 0, sums, count)
    elif formula.profile == TANH:
        map_profile[real](TANH, slope, scale, offset, sums, count)
    elif formula.profile != POWER:
        map_power(NAN, 0, 0, 0, sums, count)
    elif not slope:
        map_power(1, scale, offset, degree, sums, count)
    else:
        map_power(scale * degree, scale, offset, degree - 1 if degree else 0, sums, count)
