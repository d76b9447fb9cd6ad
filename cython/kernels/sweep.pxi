# A tile times a few vectors. BLAS's GEMV would read the tile once for each direction, and its call
# costs as much as the arithmetic of so small a block.

cdef enum:
    SWEEP_ROWS = 16  # whose running sums stay in L1
    LANES = STRIP // 4  # running sums for each row: one register of float32, or two of float64


cdef inline void sweep_strips(
    bint forward, bint backward, Matrix K, const real* v, real* Kv, const real* u, real* Ktu
) noexcept nogil:
    """Kv += K v if `forward`, and Ktu += Kᵀ u if `backward`, in one reading of K."""
    cdef real across[SWEEP_ROWS][LANES]
    cdef real down[STRIP]
    cdef real factors[STRIP]
    cdef const real* k
    cdef Py_ssize_t strip, i, lane, part
    for i in range(K.rows if forward else 0):
        for lane in range(LANES):
            across[i][lane] = 0
    for strip in range(K.cols // STRIP):
        for lane in range(STRIP):
            factors[lane] = v[strip * STRIP + lane] if forward else 0
            down[lane] = 0
        for i in range(K.rows):
            k = <real*>K.data + i * K.row_step + strip * STRIP
            for lane in range(STRIP if backward else 0):
                down[lane] += k[lane] * u[i]
            for part in range(STRIP // LANES if forward else 0):
                for lane in range(LANES):
                    across[i][lane] += k[part * LANES + lane] * factors[part * LANES + lane]
        for lane in range(STRIP if backward else 0):
            Ktu[strip * STRIP + lane] += down[lane]
    for i in range(K.rows if forward else 0):
        for lane in range(1, LANES):
            across[i][0] += across[i][lane]
        Kv[i] += across[i][0]


cdef void sweep(Matrix K, const real* v, real* Kv, const real* u, real* Ktu) noexcept nogil:
    """Constant arguments give each direction a loop of its own. NULL leaves one out."""
    if u == NULL:
        sweep_strips(True, False, K, v, Kv, u, Ktu)
    elif v == NULL:
        sweep_strips(False, True, K, v, Kv, u, Ktu)
    else:
        sweep_strips(True, True, K, v, Kv, u, Ktu)


cdef inline Matrix nothing() noexcept nogil:
    return Matrix(NULL, 0, 0, 1, 1, False)


cdef inline void* column_from(Matrix A, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    return address(A, row, col) if A.cols else NULL


cdef void multiply_tile(Matrix K, Matrix V, Matrix KV, Matrix U, Matrix KtU) noexcept nogil:
    """KV += K V and KtU += Kᵀ U, where one pair of matrices may be `nothing`."""
    cdef Py_ssize_t columns = max(V.cols, U.cols), j, part, row
    cdef bint contiguous = V.row_step == KV.row_step == U.row_step == KtU.row_step == 1
    cdef Py_ssize_t swept = K.cols - K.cols % STRIP if contiguous and columns <= FEW_COLUMNS else 0
    cdef Matrix rows, rest = cols_of(K, swept, K.cols)
    for part in range(ceil_div(K.rows, SWEEP_ROWS) if swept else 0):
        row = part * SWEEP_ROWS
        rows = rows_of(K, row, SWEEP_ROWS)
        for j in range(columns):
            if K.single:
                sweep(
                    rows, <float*>column_from(V, 0, j), <float*>column_from(KV, row, j),
                    <float*>column_from(U, row, j), <float*>column_from(KtU, 0, j),
                )
            else:
                sweep(
                    rows, <double*>column_from(V, 0, j), <double*>column_from(KV, row, j),
                    <double*>column_from(U, row, j), <double*>column_from(KtU, 0, j),
                )
    if rest.cols:
        gemm(1, rest, rows_of(V, swept, rest.cols), 1, rows_of(KV, 0, K.rows))
        gemm(1, transposed(rest), rows_of(U, 0, K.rows), 1, rows_of(KtU, swept, rest.cols))
