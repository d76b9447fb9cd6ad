# exp and tanh without branches or calls, so that the loops around them vectorise.
#
# Cody and Waite's reduction: x = k ln 2 + r with |r| ≤ ln(2) / 2, and exp(x) = 2ᵏ (1 + expm1(r)).
# The error is about 1 ulp in float64, and 2 in float32. A literal is a double unless it is cast.

from libc.math cimport copysign, fabs
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline real expm1_reduced(real r) noexcept nogil:
    """expm1(r) for |r| ≤ ln(2) / 2, from a polynomial fit q of (expm1(r) - r) / r²."""
    cdef real q
    if real is float:
        q = <real>0.008312522774
        q = q * r + <real>0.04189011341
        q = q * r + <real>0.1666711449
        q = q * r + <real>0.4999923179
    else:
        q = 2.510038549551032e-08
        q = q * r + 2.7620088445409746e-07
        q = q * r + 2.7557268459997064e-06
        q = q * r + 2.4801521295954376e-05
        q = q * r + 0.00019841269863053618
        q = q * r + 0.0013888888917213717
        q = q * r + 0.008333333333330062
        q = q * r + 0.04166666666662413
        q = q * r + 0.16666666666666669
        q = q * r + 0.5000000000000001
    return (q * r + <real>1) * r


cdef inline real low_bits_as_exponent(real number) noexcept nogil:
    cdef uint32_t bits32
    cdef uint64_t bits64
    if real is float:
        memcpy(&bits32, &number, sizeof(number))
        bits32 <<= 23
        memcpy(&number, &bits32, sizeof(number))
    else:
        memcpy(&bits64, &number, sizeof(number))
        bits64 <<= 52
        memcpy(&number, &bits64, sizeof(number))
    return number


cdef inline real split_exp(real x, real* excess) noexcept nogil:
    """2ᵏ, with expm1(r) in `excess`, for exp(-x) and x ≥ 0. Below the normal range 2ᵏ is 0."""
    # Adding 1.5 · 2^digits rounds to an integer, left in the low bits with the exponent's bias.
    cdef real rounder = 12582912.0 + 127 if real is float else 6755399441055744.0 + 1023
    cdef real largest = 88 if real is float else 709
    x = largest if x > largest else x
    cdef real shifted = rounder - x * <real>1.4426950408889634
    cdef real k = shifted - rounder
    cdef real r = -x - k * <real>0.6931471803691238
    if real is double:
        r -= k * 1.9082149292705877e-10  # the rest of ln 2
    excess[0] = expm1_reduced(r)
    return low_bits_as_exponent(shifted)


cdef inline real exp_negative(real x) noexcept nogil:
    """exp(-x), for x ≥ 0."""
    cdef real excess
    cdef real power = split_exp(x, &excess)
    return power * excess + power


cdef inline double tanh(double x) noexcept nogil:
    cdef double excess
    cdef double power = split_exp[double](2 * fabs(x), &excess)
    cdef double expm1 = power * excess + (power - 1)
    return copysign(expm1 / (expm1 + 2), x)
