// Python's numbers. Where it would raise, or need more than 64 bits, the launch fails.
#pragma once

#include "tilewright/target/check.hpp"

namespace tilewright::dsl {

TILEWRIGHT_DEVICE float infinity() { return __int_as_float(0x7F800000); }
TILEWRIGHT_DEVICE float nan() { return __int_as_float(0x7FC00000); }

TILEWRIGHT_DEVICE void check(bool holds) { TILEWRIGHT_LOOP_CHECK(holds, "an assert failed"); }

TILEWRIGHT_DEVICE int64_t exact(uint64_t result, bool fits) {
    TILEWRIGHT_LOOP_CHECK(fits, "an integer does not fit in 64 bits");
    return int64_t(result);
}

TILEWRIGHT_DEVICE int64_t add(int64_t a, int64_t b) {
    const uint64_t sum = uint64_t(a) + uint64_t(b);
    return exact(sum, int64_t((a ^ sum) & (b ^ sum)) >= 0);
}

TILEWRIGHT_DEVICE int64_t subtract(int64_t a, int64_t b) {
    const uint64_t difference = uint64_t(a) - uint64_t(b);
    return exact(difference, int64_t((a ^ b) & (a ^ difference)) >= 0);
}

TILEWRIGHT_DEVICE int64_t multiply(int64_t a, int64_t b) {
    const uint64_t low = uint64_t(a) * uint64_t(b);
    return exact(low, __mul64hi(a, b) == int64_t(low) >> 63);
}

template <class T>
TILEWRIGHT_DEVICE T nonzero(T value) {
    TILEWRIGHT_LOOP_CHECK(value != 0, "a divisor or a range's step is zero");
    return value != 0 ? value : 1;
}

template <class T>
TILEWRIGHT_DEVICE T floor_divide(T a, T b) {
    return b == -1 ? T(subtract(0, a)) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
TILEWRIGHT_DEVICE T floor_modulo(T a, T b) {
    const T rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

TILEWRIGHT_DEVICE int64_t shift_right(int64_t a, int64_t count) {
    TILEWRIGHT_LOOP_CHECK(count >= 0, "a shift's count is negative");
    return a >> detail::lesser<uint64_t>(count, 63);
}

TILEWRIGHT_DEVICE int64_t shift_left(int64_t a, int64_t count) {
    const uint64_t shifted = uint64_t(count) < 64 ? uint64_t(a) << count : 0;
    return exact(shifted, shift_right(int64_t(shifted), count) == a);
}

template <class Real>
TILEWRIGHT_DEVICE int64_t truncate(Real x) {
    const bool fits = x >= Real(-0x1p63) && x < Real(0x1p63);
    return exact(fits ? int64_t(x) : 0, fits);
}

/// A range's next value, or `stop` if that would pass it.
TILEWRIGHT_DEVICE int64_t next(int64_t value, int64_t step, int64_t stop) {
    const uint64_t left = step > 0 ? uint64_t(stop) - value : uint64_t(value) - stop;
    return left > (step > 0 ? uint64_t(step) : -uint64_t(step)) ? value + step : stop;
}

/// A tile's corner. One that needs more than 32 bits lies outside every tensor, and still does.
TILEWRIGHT_DEVICE int coordinate(int64_t index) { return index == int(index) ? index : 1 << 31; }

/// A negative index counts from the end.
TILEWRIGHT_DEVICE int position(int64_t index, int extent) {
    const bool inside = index >= -extent && index < extent;
    TILEWRIGHT_LOOP_CHECK(inside, "an index is out of range");
    return inside ? int(index < 0 ? index + extent : index) : 0;
}

}  // namespace tilewright::dsl
