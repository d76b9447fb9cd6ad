# Blocked Cholesky, in place, on a lower triangle held as block columns ("panels").
#
# Right-looking. The updates are cut into enough tasks for every thread, to the last step. The first
# task goes on to factor the next diagonal block, so the serial work overlaps the other updates.
# See Kurzak and Dongarra, "Implementing linear algebra routines on multi-core processors with
# pipelining and a look ahead" (2006).

cimport cython
from cython.parallel cimport prange

cdef enum:
    POTRF_ROWS = 64  # up to here, LAPACK's own routine beats a further halving
    OWN_COLUMNS = 192  # right-hand sides that repay a thread for packing the whole factor itself
    TASKS_EACH = 4  # for a thread in one step, so that all finish together


cdef bint factor_block(Matrix A) noexcept nogil:
    """A = L Lᵀ on one thread, by halves (Gustavson, 1997). False if A is not positive definite."""
    cdef Py_ssize_t n = A.rows, half = round_up(n // 2, LEAF)
    cdef Matrix corner = block(A, 0, 0, half, half), side = block(A, half, 0, n, half)
    cdef Matrix rest = block(A, half, half, n, n)
    if n <= POTRF_ROWS:
        return potrf(A)
    if not factor_block(corner):
        return False
    trsm(corner, transposed(side), LOWER)
    syrk(-1, side, rest)
    return factor_block(rest)


cdef void finish_panel(Matrix panel, int threads) noexcept nogil:
    """[L; B] becomes [L; B L⁻ᵀ]."""
    cdef unsigned mode = flush_subnormals(True)
    shared_trsm(rows_of(panel, 0, panel.cols), transposed(below(panel, panel.cols)), LOWER, threads)
    set_float_mode(mode)


cdef void update_piece(
    Matrix panel, Matrix factored, Py_ssize_t piece, Py_ssize_t cuts
) noexcept nogil:
    """Subtract from a piece of `panel` its part of F Fᵀ, where F is an earlier, factored panel.

    Piece 0 is the diagonal block, and the rows below it make `cuts` more.
    """
    cdef Matrix F = below(factored, factored.rows - panel.rows), top = rows_of(F, 0, panel.cols)
    cdef Py_ssize_t rows = max(share(panel.rows - panel.cols, cuts), POTRF_ROWS)
    cdef Py_ssize_t first = panel.cols + (piece - 1) * rows
    if piece:
        gemm(-1, rows_of(F, first, rows), transposed(top), 1, rows_of(panel, first, rows))
    else:
        syrk(-1, top, rows_of(panel, 0, panel.cols))


@cython.final
cdef class Panels:
    """Views of column-major arrays: the panels of a triangle, each from its diagonal down."""

    cdef list arrays
    cdef Scratch memory
    cdef Matrix* panels
    cdef Py_ssize_t count

    def __cinit__(self, list arrays):
        self.arrays, self.count = arrays, len(arrays)
        self.memory = Scratch(1, self.count * ceil_div(sizeof(Matrix), sizeof(double)))
        self.panels = <Matrix*>self.memory.part(0)
        for index, array in enumerate(arrays):
            self.panels[index] = (
                as_matrix[float](array) if array.itemsize == 4 else as_matrix[double](array)
            )

    def eliminate(self, Py_ssize_t done, Py_ssize_t start, Py_ssize_t stop, int threads):
        """Apply the factored panel `done` to panels start:stop, and factor panel done + 1 if it
        is among them; -1 starts. False if the matrix is not positive definite."""
        cdef Py_ssize_t task, cuts = ceil_div(TASKS_EACH * (threads - 1) + 1, stop - start)
        cdef Py_ssize_t tasks = (stop - start) * (cuts + 1)
        cdef bint is_next = start == done + 1
        cdef int failures = 0
        cdef Matrix panel
        cdef unsigned mode
        with nogil:
            for task in prange(tasks, num_threads=threads, schedule="dynamic"):
                mode = flush_subnormals(True)
                panel = self.panels[start + task // (cuts + 1)]
                if done >= 0:
                    update_piece(panel, self.panels[done], task % (cuts + 1), cuts)
                if is_next and task == 0:
                    failures += not factor_block(rows_of(panel, 0, panel.cols))
                set_float_mode(mode)
            if is_next:
                finish_panel(self.panels[start], threads)
        return failures == 0

    cdef void substitute(self, Matrix B, bint transpose, int threads) noexcept nogil:
        """B = L⁻¹ B or L⁻ᵀ B, with as many of L's last rows and columns as B has rows."""
        cdef Py_ssize_t index
        cdef Matrix panel, corner, side, top, rest
        for index in range(self.count):
            panel = self.panels[self.count - 1 - index if transpose else index]
            if panel.rows > B.rows:
                continue
            corner, side = rows_of(panel, 0, panel.cols), below(panel, panel.cols)
            top = rows_of(B, B.rows - panel.rows, panel.cols)
            rest = below(B, B.rows - side.rows)
            if transpose:
                shared_gemm(-1, transposed(side), rest, 1, top, threads)
                shared_trsm(transposed(corner), top, UPPER, threads)
            else:
                shared_trsm(corner, top, LOWER, threads)
                shared_gemm(-1, side, top, 1, rest, threads)

    def solve(self, real[:, :] B, bint transpose, int threads):
        """`substitute`. Threads take their own columns of B if those are many, or else share steps.

        A shorter B starts at some panel's first row. L⁻¹ takes it as zero above.
        """
        cdef Matrix right = as_matrix[real](B)
        cdef Py_ssize_t part, cols = share(right.cols, threads)
        with nogil:
            if cols < OWN_COLUMNS:
                self.substitute(right, transpose, threads)
            else:
                for part in prange(threads, num_threads=threads, schedule="static"):
                    self.substitute(cols_of(right, part * cols, cols), transpose, 1)
