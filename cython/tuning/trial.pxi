# A kernel at one value of its parameters, on one block of rows: its matrix K, and the derivatives
# D of that along each parameter. No D is ever stored. A strip of rows meets the others a tile at a
# time, and the sums that the search needs stay in vector registers.
#
# K is a sum of products of factors, each weight · profile(scale · sums). A factor's sums of terms
# are stored, or are made from the features, which each have a scale and perhaps a warp.

cimport cython
from libc.string cimport memcpy

cdef enum:
    TRIAL_ROWS = 32  # that a strip meets at a time, so that a few tiles stay in L1
    TRIAL_TILE = TRIAL_ROWS * STRIP
    FACTOR_TILES = 3  # sums, values and slopes


cdef struct Factor:
    void* formula
    double weight
    Py_ssize_t product  # shared by the factors that multiply each other
    Py_ssize_t stored  # its place among the stored sums, or -1
    Py_ssize_t by_weight, by_scale  # the parameters that are their logarithms, or -1


cdef struct Sample:
    # A block's rows, in one precision. The features are followed by their changes along the warps.
    Matrix rows
    void* strips  # the same, packed
    void* stored  # (factors, rows, padded rows)
    Py_ssize_t features, padded


@cython.final
cdef class Trial:
    """`factors` holds (formula, weight, product, stored, by_weight, by_scale) for each.

    Feature f is scales[f] · (value + shares[f] · bend). The parameters start with the logarithms
    of those scales, and then the logits of the shares.
    """

    cdef list owners
    cdef Scratch memory
    cdef Factor* factors
    cdef Py_ssize_t count
    cdef const double[::1] scales, shares

    def __cinit__(self, list factors, scales, shares):
        cdef Formula formula
        cdef Factor* factor
        self.owners, self.count = factors, len(factors)
        self.scales, self.shares = scales, shares
        self.memory = Scratch(self.count, ceil_div(sizeof(Factor), sizeof(double)))
        self.factors = factor = <Factor*>self.memory.part(0)
        for formula, weight, product, stored, by_weight, by_scale in factors:
            factor[0] = Factor(<void*>formula, weight, product, stored, by_weight, by_scale)
            factor += 1


cdef void place_rows(
    Trial trial, const double[:, ::1] columns, Sample sample, real* strips
) noexcept nogil:
    """Fill in the sample's rows, from `columns` that hold their values and then their bends."""
    cdef Py_ssize_t i, f, d = sample.features, width = sample.rows.cols
    cdef real* row
    cdef double share
    for i in range(sample.rows.rows):
        row = <real*>sample.rows.data + i * width
        for f in range(d):
            row[f] = trial.scales[f] * columns[i, f]
        for f in range(width - d):
            share = trial.shares[f]
            row[f] = trial.scales[f] * (columns[i, f] + share * columns[i, d + f])
            row[d + f] = trial.scales[f] * share * (1 - share) * columns[i, d + f]
        for f in range(width):
            strips[(i // STRIP * width + f) * STRIP + i % STRIP] = row[f]


cdef void make_factors(
    Trial trial, Sample sample, Py_ssize_t row, Py_ssize_t col, bint with_slopes, real* tiles
) noexcept nogil:
    """Each factor's sums, values and slopes by the sums, where these rows meet the strip at col."""
    cdef Matrix X = block(sample.rows, row, 0, TRIAL_ROWS, sample.features)
    cdef Py_ssize_t index, i, kind, size = X.rows * STRIP
    cdef Factor factor
    cdef real* sums
    cdef real* stored
    for index in range(trial.count):
        factor, sums = trial.factors[index], tiles + index * FACTOR_TILES * TRIAL_TILE
        if factor.stored < 0:
            strip_sums(<Formula>factor.formula, X, <real*>sample.strips + col * sample.rows.cols,
                       Matrix(sums, X.rows, STRIP, STRIP, 1, X.single))
        else:
            stored = <real*>sample.stored + (factor.stored * sample.rows.rows + row) * sample.padded
            for i in range(X.rows):
                memcpy(sums + i * STRIP, stored + i * sample.padded + col, STRIP * sizeof(real))
        for kind in range(1, 2 + (with_slopes and factor.by_scale >= 0)):
            memcpy(sums + kind * TRIAL_TILE, sums, size * sizeof(real))
            finish_sums(<Formula>factor.formula, sums + kind * TRIAL_TILE, size, kind == 2)


cdef void cofactor(Trial trial, Py_ssize_t own, const real* tiles, real* out) noexcept nogil:
    """What one factor's profile is multiplied by: its product's weights and other profiles."""
    cdef Py_ssize_t index, i
    cdef real weight = 1
    for index in range(trial.count):
        if trial.factors[index].product == trial.factors[own].product:
            weight *= trial.factors[index].weight
    for i in range(TRIAL_TILE):
        out[i] = weight
    for index in range(trial.count):
        if index != own and trial.factors[index].product == trial.factors[own].product:
            for i in range(TRIAL_TILE):
                out[i] *= tiles[(index * FACTOR_TILES + 1) * TRIAL_TILE + i]


cdef void write_matrix(Trial trial, Sample sample, real* K, real* tiles) noexcept nogil:
    """The lower triangle of a column-major K."""
    cdef Py_ssize_t strip, tile, row, col, index, i, n = sample.rows.rows
    cdef real total[TRIAL_TILE]
    cdef real others[TRIAL_TILE]
    for strip in range(ceil_div(n, STRIP)):
        col = strip * STRIP
        for tile in range(ceil_div(min(col + STRIP, n), TRIAL_ROWS)):
            row = tile * TRIAL_ROWS
            make_factors(trial, sample, row, col, False, tiles)
            for i in range(TRIAL_TILE):
                total[i] = 0
            for index in range(trial.count):
                if index == 0 or trial.factors[index].product != trial.factors[index - 1].product:
                    cofactor(trial, index, tiles, others)
                    for i in range(TRIAL_TILE):
                        total[i] += others[i] * tiles[(index * FACTOR_TILES + 1) * TRIAL_TILE + i]
            for i in range(min(<Py_ssize_t>TRIAL_ROWS, n - row)):
                memcpy(K + (row + i) * sample.padded + col, total + i * STRIP, STRIP * sizeof(real))


cdef inline void add_changes(
    Term term, bint is_warp, double weight, Matrix X, Py_ssize_t to_bend, const real* strip,
    const real* by_trace, const real* by_product, real* traces, real* products,
) noexcept nogil:
    """Add one feature's changes of the terms, times each of two tiles, to a strip's sums."""
    cdef real trace[STRIP]
    cdef real product[STRIP]
    cdef real gap, change
    cdef const real* x
    cdef Py_ssize_t i, lane
    for lane in range(STRIP):
        trace[lane] = product[lane] = 0
    for i in range(X.rows):
        x = <real*>X.data + i * X.row_step
        for lane in range(STRIP):
            gap = strip[lane] - x[0]
            change = strip[to_bend * STRIP + lane] - x[to_bend] if is_warp else gap
            if term == SQUARED_DIFFERENCE:
                change *= gap
            else:
                change = (change if gap > 0 else -change) if is_warp else abs(gap)
            trace[lane] += change * by_trace[i * STRIP + lane]
            product[lane] += change * by_product[i * STRIP + lane]
    change = 2 * weight if term == SQUARED_DIFFERENCE else weight
    for lane in range(STRIP):
        traces[lane] += change * trace[lane]
        products[lane] += change * product[lane]


cdef void add_feature_changes(
    Formula formula, Sample sample, Py_ssize_t row, Py_ssize_t col,
    const real* by_trace, const real* by_product, real* traces, real* products,
) noexcept nogil:
    cdef Py_ssize_t parameter, f, d = sample.features
    cdef const real* strip
    cdef real* trace
    cdef real* product
    cdef double weight
    cdef Matrix X
    for parameter in range(sample.rows.cols):
        f = parameter if parameter < d else parameter - d
        weight, X = formula.weight_of(f), block(sample.rows, row, f, TRIAL_ROWS, 1)
        strip = <real*>sample.strips + col * sample.rows.cols + f * STRIP
        trace, product = traces + parameter * STRIP, products + parameter * STRIP
        # Constant first arguments give each case a vector loop of its own.
        if not weight:
            continue
        elif formula.term == SQUARED_DIFFERENCE and parameter < d:
            add_changes(SQUARED_DIFFERENCE, False, weight, X, d, strip, by_trace, by_product,
                        trace, product)
        elif formula.term == SQUARED_DIFFERENCE:
            add_changes(SQUARED_DIFFERENCE, True, weight, X, d, strip, by_trace, by_product,
                        trace, product)
        elif parameter < d:
            add_changes(ABSOLUTE_DIFFERENCE, False, weight, X, d, strip, by_trace, by_product,
                        trace, product)
        else:
            add_changes(ABSOLUTE_DIFFERENCE, True, weight, X, d, strip, by_trace, by_product,
                        trace, product)


cdef void add_tile_changes(
    Trial trial, Sample sample, Py_ssize_t row, Py_ssize_t col, const real* W, const real* vector,
    real* tiles, real* traces, real* products,
) noexcept nogil:
    """For each parameter, add one tile's share of D ∘ W and of D vector to a strip's sums."""
    cdef Py_ssize_t index, i, lane, at, count = min(<Py_ssize_t>TRIAL_ROWS, sample.rows.rows - row)
    cdef real by_trace[TRIAL_TILE]
    cdef real by_product[TRIAL_TILE]
    cdef real* own
    cdef Factor factor
    make_factors(trial, sample, row, col, True, tiles)
    for index in range(trial.count):
        factor, own = trial.factors[index], tiles + index * FACTOR_TILES * TRIAL_TILE
        cofactor(trial, index, tiles, by_product)
        for i in range(count):
            for lane in range(STRIP):
                at = i * STRIP + lane
                by_trace[at] = by_product[at] * W[(row + i) * sample.padded + col + lane]
                by_product[at] *= vector[row + i]
        if factor.by_weight >= 0:
            add_columns(own + TRIAL_TILE, by_trace, count, traces + factor.by_weight * STRIP)
            add_columns(own + TRIAL_TILE, by_product, count, products + factor.by_weight * STRIP)
        if factor.by_scale < 0:
            continue
        for at in range(count * STRIP):
            by_trace[at] *= own[2 * TRIAL_TILE + at]
            by_product[at] *= own[2 * TRIAL_TILE + at]
        add_columns(own, by_trace, count, traces + factor.by_scale * STRIP)
        add_columns(own, by_product, count, products + factor.by_scale * STRIP)
        if factor.stored < 0:
            add_feature_changes(<Formula>factor.formula, sample, row, col, by_trace, by_product,
                                traces, products)


cdef void add_columns(const real* A, const real* B, Py_ssize_t rows, real* out) noexcept nogil:
    """out += the sum of each column of the tile A ∘ B."""
    cdef real sums[STRIP]
    cdef Py_ssize_t i, lane
    memcpy(sums, out, sizeof(sums))
    for i in range(rows):
        for lane in range(STRIP):
            sums[lane] += A[i * STRIP + lane] * B[i * STRIP + lane]
    memcpy(out, sums, sizeof(sums))
