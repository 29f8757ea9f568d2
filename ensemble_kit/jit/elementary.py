"""Elementary functions in plain arithmetic. Unlike the C library's, loops over these use vector instructions.

They are accurate to a few units in the last place, and give the same bits wherever a value is in an array.
"""

import math

import numpy as np

from ensemble_kit.jit.compiling import inline, summing_kernel
from ensemble_kit.jit.instructions import multiply_add, reinterpret

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_TERMS = tuple(2 / power for power in range(21, 0, -2))


@inline
def exp(x: float) -> float:
    """For x up to 709; below -708 it stays at about 1e-308."""
    x = min(max(x, -708.0), 709.0)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    series = 0.0
    for term in _EXP_TERMS:
        series = multiply_add(series, rest, term)
    return series * reinterpret((reinterpret(rounded) + 1023) << 52)


@inline
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x from 0 to 1."""
    is_high = x > 0.4142
    ratio = (x - 1 if is_high else x) / (x + (3.0 if is_high else 2.0))
    series = 0.0
    for term in _LOG_TERMS:
        series = multiply_add(series, ratio * ratio, term)
    return multiply_add(series, ratio, math.log(2) if is_high else 0.0)


@inline
def log(x: float) -> float:
    """For a finite x of at least 1."""
    twos = (reinterpret(x) >> 52) - 1023
    fraction = reinterpret(reinterpret(x) - (twos << 52)) - 1
    return log1p_of_fraction(fraction) + (reinterpret(reinterpret(_ROUNDER) + twos) - _ROUNDER) * math.log(2)


@inline
def nearest_integer(x: float) -> int:
    """`round(x)`, for any x that fits an int64. It is made in two halves."""
    high = x * 2.0**-32 + _ROUNDER
    low = x - (high - _ROUNDER) * 2.0**32 + _ROUNDER
    return (reinterpret(high) << 32) + reinterpret(low) - reinterpret(_ROUNDER)


@summing_kernel
def weighted_sum(values: np.ndarray, weights: np.ndarray) -> float:
    """`values @ weights`. BLAS would start threads of its own, and its result depends on how many."""
    total = 0.0
    for i in range(len(values)):
        total += values[i] * weights[i]
    return total
