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
#if defined(__GNUC__)
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

#if defined(_M_X64)
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define cpu_has_avx2() IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE)
#define cpu_has_avx512() IsProcessorFeaturePresent(PF_AVX512F_INSTRUCTIONS_AVAILABLE)
#define cpu_is_amd() 0
#elif defined(__x86_64__)
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_has_avx512() (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#define cpu_is_amd() __builtin_cpu_is("amd")
#else
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#define cpu_is_amd() 0
#endif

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
