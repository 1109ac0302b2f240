// The narrow float types as C++ types, for views and fragments, with no CUDA header.
#pragma once

#include "tilewright/format/codec.hpp"

namespace tilewright {

/// A float of 4, 8 or 16 bits. It converts from float as `encode` does, and to float exactly.
/// Fragments and shared tiles pack two 4-bit ones into a byte.
template <DType type>
struct NarrowFloat {
    static_assert(16 % info(type).bits == 0, "choose a type of 4, 8 or 16 bits");

    detail::Either<info(type).bits == 16, uint16_t, uint8_t> code;

    NarrowFloat() = default;
    TILEWRIGHT_HOST_DEVICE NarrowFloat(float value) : code(encode<type>(value)) {}
    template <DType other>
    TILEWRIGHT_HOST_DEVICE NarrowFloat(NarrowFloat<other> value) : NarrowFloat(float(value)) {}

    /// An unsigned integer could mean a number or a code: convert it to float, or set `code`.
    NarrowFloat(uint8_t) = delete;
    NarrowFloat(uint16_t) = delete;
    NarrowFloat(uint32_t) = delete;
    TILEWRIGHT_HOST_DEVICE NarrowFloat(int32_t value) : NarrowFloat(float(value)) {}
    TILEWRIGHT_HOST_DEVICE NarrowFloat(double value) : NarrowFloat(float(value)) {}

    TILEWRIGHT_HOST_DEVICE operator float() const { return decode<type>(code); }
};

using BFloat16 = NarrowFloat<DType::bf16>;
using Float16 = NarrowFloat<DType::f16>;
using Float8E4M3 = NarrowFloat<DType::e4m3>;
using Float8E5M2 = NarrowFloat<DType::e5m2>;
using Float4E2M1 = NarrowFloat<DType::e2m1>;

namespace detail {

/// What fragments, shared tiles and tensor maps need to know of their element type. An unsigned
/// integer stands for the bits of any type of its width.
template <class T>
struct Element {
    static constexpr int bits = 8 * sizeof(T);
    static constexpr bool is_raw = T(-1) > T(1);

    static TILEWRIGHT_CONSTEXPR bool holds(DType type) {
        if (same_type<T, float>) return type == DType::f32 || type == DType::tf32;
        if (same_type<T, double>) return type == DType::f64;
        return is_raw || type == (bits == 8 ? DType::s8 : DType::s32);
    }
    static TILEWRIGHT_CONSTEXPR uint32_t code(T value) { return uint32_t(value); }
    static TILEWRIGHT_CONSTEXPR T from_code(uint32_t code) { return T(code); }
};

template <DType own>
struct Element<NarrowFloat<own>> {
    static constexpr int bits = info(own).bits;

    static TILEWRIGHT_CONSTEXPR bool holds(DType type) { return type == own; }
    static TILEWRIGHT_CONSTEXPR uint32_t code(NarrowFloat<own> value) { return value.code; }
    static TILEWRIGHT_HOST_DEVICE NarrowFloat<own> from_code(uint32_t code) {
        NarrowFloat<own> value;
        value.code = code;
        return value;
    }
};

}  // namespace detail

}  // namespace tilewright
