/* What Cython cannot say portably: CPU features, optional OpenMP, and the subnormal mode. */

/* Doubles in eight vector registers: enough independent sums to keep two FMA units busy. */
#if defined(__AVX512F__)
#define STRIP 64
#elif defined(__AVX2__)
#define STRIP 32
#else
#define STRIP 16
#endif

/* A loop that is specialised by a constant argument is fast only if it really is inlined. */
#undef CYTHON_INLINE
#if defined(_MSC_VER)
#define CYTHON_INLINE __forceinline
#else
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

/* CPUID says what the CPU has, and XGETBV which registers the operating system saves. */
#if defined(__x86_64__) /* GCC, Clang and clang-cl */
#define ask_cpu(r, leaf) \
    __asm__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(0))
#define ask_system(saved) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx")
#elif defined(_M_X64)
#include <intrin.h>
#define ask_cpu(r, leaf) __cpuidex((int *)r, leaf, 0)
#define ask_system(saved) (saved = (unsigned)_xgetbv(0))
#endif

#ifdef ask_cpu
static inline int cpu_has(unsigned features, unsigned registers) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    unsigned basic[4], extended[4], saved;
    ask_cpu(basic, 1);
    if ((basic[2] & fma_osxsave_avx) != fma_osxsave_avx) return 0;
    ask_cpu(extended, 7); /* XSAVE is described by leaf 13, so this one exists */
    ask_system(saved);
    return (extended[1] & features) == features && (saved & registers) == registers;
}
#else
#define cpu_has(features, registers) 0
#endif
#define cpu_has_avx2() cpu_has(1u << 5, 0x06) /* XMM and YMM */
#define cpu_has_avx512() cpu_has(1u << 16 | 1u << 17 | 1u << 31, 0xE6) /* F, DQ, VL; also ZMM */

#if defined(_M_X64) || defined(__x86_64__)
#include <xmmintrin.h>
#define get_float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#else /* Arm computes with subnormals at full speed. */
#define get_float_mode() 0u
#define set_float_mode(mode) ((void)(mode))
#endif
#define FLUSH_SUBNORMALS 0x8040u

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() INT_MAX
#endif

#if defined(_OPENMP) && _OPENMP >= 201307
#define openmp_pins_threads() (omp_get_proc_bind() != omp_proc_bind_false)
#else
#define openmp_pins_threads() 0
#endif

#if defined(_OPENMP) && defined(__GNUC__) && !defined(__clang__)
#define stop_openmp_threads() omp_pause_resource_all(omp_pause_soft)
#else /* Only libgomp hangs after a fork. */
#define stop_openmp_threads() ((void)0)
#endif
