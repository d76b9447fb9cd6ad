# exp and tanh without branches or calls, so that the loops around them vectorise.
#
# x = k ln 2 + r with |r| ≤ ln(2) / 2, and exp(x) = 2ᵏ (1 + expm1(r)). The error is about 1 ulp.

from libc.math cimport copysign
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef struct Exponential:
    double power  # 2ᵏ
    double excess  # expm1(r)


cdef inline Exponential exponential(double x) noexcept nogil:
    """The two factors of exp(x), for x ≤ 0. Below the normal range the power is exactly 0."""
    # Adding 1.5 · 2⁵² rounds to an integer, left in the low bits with the exponent's bias.
    cdef double rounder = 6755399441055744.0 + 1023
    x = -709.0 if x < -709.0 else x
    cdef double shifted = x * 1.4426950408889634 + rounder
    cdef double k = shifted - rounder
    cdef double r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10  # ln 2, in two parts

    # A Chebyshev fit of (expm1(r) - r) / r²
    cdef double q = 2.510038549551032e-08
    q = q * r + 2.7620088445409746e-07
    q = q * r + 2.7557268459997064e-06
    q = q * r + 2.4801521295954376e-05
    q = q * r + 0.00019841269863053618
    q = q * r + 0.0013888888917213717
    q = q * r + 0.008333333333330062
    q = q * r + 0.04166666666662413
    q = q * r + 0.16666666666666669
    q = q * r + 0.5000000000000001

    cdef uint64_t bits
    cdef double power
    memcpy(&bits, &shifted, sizeof(bits))
    bits <<= 52
    memcpy(&power, &bits, sizeof(bits))
    return Exponential(power, (q * r + 1) * r)


cdef inline double exp_negative(double x) noexcept nogil:
    """exp(-x), for x ≥ 0."""
    cdef Exponential e = exponential(-x)
    return e.power * e.excess + e.power


cdef inline double tanh(double x) noexcept nogil:
    cdef Exponential e = exponential(-2 * fabs(x))
    cdef double expm1 = e.power * e.excess + (e.power - 1)
    return copysign(expm1 / (expm1 + 2), x)
