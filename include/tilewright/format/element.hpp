// The narrow float types as C++ types, for views and fragments, with no CUDA header.
#pragma once

#include "tilewright/format/codec.hpp"

namespace tilewright {
namespace detail {

template <int bits>
struct CodeType {
    using Type = uint16_t;
};
template <>
struct CodeType<8> {
    using Type = uint8_t;
};

}  // namespace detail

/// A float of 8 or 16 bits. It converts from float as `encode` does, and to float exactly.
template <DType type>
struct NarrowFloat {
    static_assert(info(type).bits == 8 || info(type).bits == 16, "choose a type of 8 or 16 bits");

    typename detail::CodeType<info(type).bits>::Type code;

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

}  // namespace tilewright
