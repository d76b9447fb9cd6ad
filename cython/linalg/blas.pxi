# The one door to BLAS and LAPACK: precision, layout and argument order are settled here.
# Only blocks go through it, because threaded OpenBLAS crashes on very large matrices.

from cython.parallel cimport prange
from scipy.linalg cimport cython_blas as blas
from scipy.linalg cimport cython_lapack as lapack

cdef enum:
    FEW_COLUMNS = 3  # up to here, a GEMV per column beats a GEMM that packs its operands
    MIN_SHARED_WORK = 16384  # multiply-adds that repay waking a second thread


cdef inline bint by_columns(Matrix A) noexcept nogil:
    return A.row_step == 1 or A.rows == 1


cdef inline char* layout(Matrix A) noexcept nogil:
    return <char*>"N" if by_columns(A) else <char*>"T"


cdef inline int leading(Matrix A) noexcept nogil:
    return max(A.col_step, A.rows) if by_columns(A) else max(A.row_step, A.cols)


cdef void gemv(double alpha, Matrix A, Matrix x, double beta, Matrix y) noexcept nogil:
    """y = alpha A x + beta y, for single columns x and y."""
    cdef Matrix stored = A if by_columns(A) else transposed(A)
    cdef int m = stored.rows, n = stored.cols, lda = leading(A), dx = x.row_step, dy = y.row_step
    cdef float alpha32 = alpha, beta32 = beta
    if A.single:
        blas.sgemv(layout(A), &m, &n, &alpha32, <float*>A.data, &lda, <float*>x.data, &dx,
                   &beta32, <float*>y.data, &dy)
    else:
        blas.dgemv(layout(A), &m, &n, &alpha, <double*>A.data, &lda, <double*>x.data, &dx,
                   &beta, <double*>y.data, &dy)


cdef void gemm(double alpha, Matrix A, Matrix B, double beta, Matrix C) noexcept nogil:
    """C = alpha A B + beta C, in any layouts. An empty product leaves C alone."""
    cdef int m = C.rows, n = C.cols, k = A.cols, j
    cdef int lda = leading(A), ldb = leading(B), ldc = leading(C)
    cdef float alpha32 = alpha, beta32 = beta
    if m == 0 or n == 0 or k == 0:
        return
    if n <= FEW_COLUMNS and n <= m:
        for j in range(n):
            gemv(alpha, A, cols_of(B, j, 1), beta, cols_of(C, j, 1))
    elif m <= FEW_COLUMNS or not by_columns(C):
        gemm(alpha, transposed(B), transposed(A), beta, transposed(C))
    elif C.single:
        blas.sgemm(layout(A), layout(B), &m, &n, &k, &alpha32, <float*>A.data, &lda,
                   <float*>B.data, &ldb, &beta32, <float*>C.data, &ldc)
    else:
        blas.dgemm(layout(A), layout(B), &m, &n, &k, &alpha, <double*>A.data, &lda,
                   <double*>B.data, &ldb, &beta, <double*>C.data, &ldc)


cdef void syrk(double alpha, Matrix A, Matrix C) noexcept nogil:
    """C += alpha A Aᵀ, on the lower triangle of a column-major C."""
    cdef int n = C.rows, k = A.cols, lda = leading(A), ldc = leading(C)
    cdef float alpha32 = alpha, one32 = 1
    cdef double one = 1
    if C.single:
        blas.ssyrk("L", layout(A), &n, &k, &alpha32, <float*>A.data, &lda,
                   &one32, <float*>C.data, &ldc)
    else:
        blas.dsyrk("L", layout(A), &n, &k, &alpha, <double*>A.data, &lda,
                   &one, <double*>C.data, &ldc)


cdef bint potrf(Matrix A) noexcept nogil:
    """Overwrite a column-major block's lower triangle with its Cholesky factor, if it has one."""
    cdef int n = A.rows, lda = leading(A), info
    if A.single:
        lapack.spotrf("L", &n, <float*>A.data, &lda, &info)
    else:
        lapack.dpotrf("L", &n, <double*>A.data, &lda, &info)
    return info == 0


cdef void geqrt(Matrix A, Matrix T) noexcept nogil:
    """A = (I - V T Vᵀ) R, for a tall float64 A. R and V, without its unit diagonal, overwrite A."""
    cdef int m = A.rows, n = A.cols, lda = leading(A), ldt = leading(T), info
    lapack.dgeqrt3(&m, &n, <double*>A.data, &lda, <double*>T.data, &ldt, &info)


cdef inline double dot(const double* x, const double* y, int n) noexcept nogil:
    cdef int step = 1
    return blas.ddot(&n, <double*>x, &step, <double*>y, &step)


cdef inline Py_ssize_t largest_index(double* x, int n) noexcept nogil:
    cdef int step = 1
    return max(blas.idamax(&n, x, &step) - 1, 0)


def start_team(int threads):
    """Have OpenMP start a team for the calling thread, and return its size."""
    cdef int _, size = 0
    for _ in prange(threads, nogil=True, num_threads=threads):
        size += 1
    return size


cdef inline Py_ssize_t share(Py_ssize_t count, int threads) noexcept nogil:
    """Each thread's part of `count` rows or columns, in whole cache lines."""
    return round_up(ceil_div(count, threads), 16)


cdef void shared_gemm(
    double alpha, Matrix A, Matrix B, double beta, Matrix C, int threads
) noexcept nogil:
    """`gemm`, with the longer side of C split between threads."""
    cdef Py_ssize_t part, rows = share(C.rows, threads)
    cdef unsigned mode
    if threads == 1 or C.rows * C.cols * A.cols < MIN_SHARED_WORK:
        mode = flush_subnormals(C.single)
        gemm(alpha, A, B, beta, C)
        set_float_mode(mode)
    elif C.cols > C.rows:
        shared_gemm(alpha, transposed(B), transposed(A), beta, transposed(C), threads)
    else:
        for part in prange(threads, num_threads=threads, schedule="static"):
            shared_gemm(
                alpha, rows_of(A, part * rows, rows), B, beta, rows_of(C, part * rows, rows), 1
            )


def matmul(
    double alpha, const real[:, :] A, const real[:, :] B, double beta, real[:, :] C, int threads
):
    """C = alpha A B + beta C, on OpenMP's threads. An empty product leaves C alone."""
    cdef Matrix a = as_matrix[real](A), b = as_matrix[real](B), c = as_matrix[real](C)
    with nogil:
        shared_gemm(alpha, a, b, beta, c, threads)
