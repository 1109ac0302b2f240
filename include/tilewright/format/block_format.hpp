// The table of formats. A weight is code x scale x global scale, where an integer code first has
// its zero point taken off.
#pragma once

#include "tilewright/format/codec.hpp"

namespace tilewright {

enum class Format {
    nvfp4,
    mxfp4,
    mxfp6_e2m3,
    mxfp6_e3m2,
    mxfp8,
    fp8,
    fp8_row,
    fp8_block,
    bf16,
    fp16,
    int4,
    int4_g32,
    int4_g64,
    int4_row,
    int8_row,
    nvfp4x2  ///< only for activations: the sum of two NVFP4 terms, under a scale for each token
};

namespace detail {

/// Of the formats that can be stored.
inline constexpr int format_count = int(Format::int8_row) + 1;

/// Which elements share a scale.
enum class Scaling {
    none,    ///< there are no scales
    tensor,  ///< all of them
    row,     ///< a row
    tile,    ///< `block` rows by `block` columns, and fewer at the edges
    block,   ///< `block` neighbours in a row
    group,   ///< the same, but fewer at the end, or all if it is 0; they share a zero point too
};

struct FormatInfo {
    const char* name;
    DType element;
    DType scale;
    int block;  ///< 0 unless a row has several scales
    Scaling scaling;
};

}  // namespace detail

TILEWRIGHT_CONSTEXPR detail::FormatInfo info(Format format) {
    using T = DType;
    using detail::Scaling;
    switch (format) {  // clang-format off
        case Format::nvfp4:      return {"nvfp4",      T::e2m1, T::ue4m3,  16, Scaling::block};
        case Format::mxfp4:      return {"mxfp4",      T::e2m1, T::ue8m0,  32, Scaling::block};
        case Format::mxfp6_e2m3: return {"mxfp6_e2m3", T::e2m3, T::ue8m0,  32, Scaling::block};
        case Format::mxfp6_e3m2: return {"mxfp6_e3m2", T::e3m2, T::ue8m0,  32, Scaling::block};
        case Format::mxfp8:      return {"mxfp8",      T::e4m3, T::ue8m0,  32, Scaling::block};
        case Format::fp8:        return {"fp8",        T::e4m3, T::f32,     0, Scaling::tensor};
        case Format::fp8_row:    return {"fp8_row",    T::e4m3, T::f32,     0, Scaling::row};
        case Format::fp8_block:  return {"fp8_block",  T::e4m3, T::f32,   128, Scaling::tile};
        case Format::bf16:       return {"bf16",       T::bf16, T::f32,     0, Scaling::none};
        case Format::fp16:       return {"fp16",       T::f16,  T::f32,     0, Scaling::none};
        case Format::int4:       return {"int4",       T::u4,   T::f32,   128, Scaling::group};
        case Format::int4_g32:   return {"int4_g32",   T::u4,   T::f32,    32, Scaling::group};
        case Format::int4_g64:   return {"int4_g64",   T::u4,   T::f32,    64, Scaling::group};
        case Format::int4_row:   return {"int4_row",   T::u4,   T::f32,     0, Scaling::group};
        case Format::int8_row:   return {"int8_row",   T::s8,   T::f32,     0, Scaling::row};
        case Format::nvfp4x2:    return {"nvfp4x2",    T::e2m1, T::ue4m3,  16, Scaling::block};
    }  // clang-format on
    return {};
}

/// How a block's scale follows from its largest magnitude. The first four are for MX formats.
enum class Rounding {
    floor,    ///< rounds that down to a power of two, as the OCP specification does; it may clip
    rceil,    ///< takes the least scale that does not clip it
    even,     ///< rounds it to the element's precision, and then down
    ceil,     ///< rounds it up to a power of two
    nearest,  ///< NVFP4 and INT4: the scale that puts it nearest to the largest code
    search,   ///< all of those formats: of some neighbouring scales, the one of least squared error
};

namespace detail {

/// MX formats scale by bare powers of two, over the whole range of fp32.
TILEWRIGHT_CONSTEXPR bool is_mx(Format format) { return info(format).scale == DType::ue8m0; }

TILEWRIGHT_CONSTEXPR bool has_byte_scales(Format format) {
    return info(format).scaling == Scaling::block;
}

TILEWRIGHT_CONSTEXPR bool has_float_scales(Format format) {
    return !has_byte_scales(format) && info(format).scaling != Scaling::none;
}

TILEWRIGHT_CONSTEXPR bool is_int4(Format format) { return info(format).scaling == Scaling::group; }

TILEWRIGHT_CONSTEXPR bool scales_vary_along_k(Format format) {
    return info(format).block != 0 || is_int4(format);
}

TILEWRIGHT_CONSTEXPR int code_bits(Format format) { return info(info(format).element).bits; }

/// The format whose kernels multiply this one, once packing has repeated its scales.
TILEWRIGHT_CONSTEXPR Format kernel_format(Format format) {
    if (is_int4(format) && format != Format::int4_g32) return Format::int4_g64;
    return format == Format::fp8 ? Format::fp8_row : format;
}

/// What K must be a multiple of.
TILEWRIGHT_CONSTEXPR int depth_multiple(Format format) {
    return has_byte_scales(format) ? info(format).block : is_int4(format) ? 2 : 1;
}

/// Codes below 8 bits are a little-endian bit stream in bytes.
TILEWRIGHT_CONSTEXPR DType code_type(Format format) {
    return code_bits(format) < 8 ? DType::u8 : info(format).element;
}

TILEWRIGHT_CONSTEXPR int64_t code_cols(Format format, int64_t cols) {
    return code_bits(format) < 8 ? cols * code_bits(format) / 8 : cols;
}

/// A place in the matrix of scales, or that matrix's extents.
struct ScaleIndex {
    int64_t row, col;
};

TILEWRIGHT_CONSTEXPR ScaleIndex scale_shape(Format format, int64_t rows, int64_t cols) {
    const int block = info(format).block;
    switch (info(format).scaling) {  // clang-format off
        case Scaling::none:   return {rows, 0};
        case Scaling::tensor: return {1, 1};
        case Scaling::row:    return {rows, 1};
        case Scaling::tile:   return {ceil_div(rows, block), ceil_div(cols, block)};
        case Scaling::block:  return {rows, cols / block};
        case Scaling::group:  return {rows, block ? ceil_div(cols, block) : 1};
    }  // clang-format on
    return {};
}

/// Where the scale of that element is.
TILEWRIGHT_CONSTEXPR ScaleIndex scale_index(Format format, int64_t row, int64_t col) {
    // N and K are below 2^31, and narrow division is much quicker.
    const uint32_t block = info(format).block;
    switch (info(format).scaling) {  // clang-format off
        case Scaling::none:
        case Scaling::tensor: return {0, 0};
        case Scaling::row:    return {row, 0};
        case Scaling::tile:   return {uint32_t(row) / block, uint32_t(col) / block};
        case Scaling::block:  return {row, uint32_t(col) / block};
        case Scaling::group:  return {row, block ? uint32_t(col) / block : 0};
    }  // clang-format on
    return {};
}

/// Of a format with byte scales.
TILEWRIGHT_HOST_DEVICE inline float decode_scale(Format format, uint32_t byte) {
    return is_mx(format) ? decode<DType::ue8m0>(byte) : decode<DType::ue4m3>(byte);
}

/// Calls visit.operator()<format>(), so that it is compiled for each row.
template <int id = 0, class Visit>
TILEWRIGHT_HOST_DEVICE inline auto visit_format(Format format, Visit visit) {
    if constexpr (id + 1 < format_count) {
        if (format != Format(id)) return visit_format<id + 1>(format, visit);
    }
    return visit.template operator()<Format(id)>();
}

template <bool (*test)(Format), int id = 0>
inline constexpr bool holds_for_all_formats =
    test(Format(id)) && holds_for_all_formats<test, id + 1>;
template <bool (*test)(Format)>
inline constexpr bool holds_for_all_formats<test, format_count> = true;

TILEWRIGHT_CONSTEXPR bool is_last_of_its_element(int id) {
    for (int later = id + 1; later < format_count; ++later) {
        if (info(Format(later)).element == info(Format(id)).element) return false;
    }
    return true;
}

/// Calls visit.operator()<element>(), so that it is compiled once for each type of code.
template <int id = 0, class Visit>
TILEWRIGHT_HOST_DEVICE inline auto visit_element(Format format, Visit visit) {
    constexpr DType own = info(Format(id)).element;
    if constexpr (!is_last_of_its_element(id)) {
        return visit_element<id + 1>(format, visit);
    } else {
        if constexpr (id + 1 < format_count) {
            if (info(format).element != own) return visit_element<id + 1>(format, visit);
        }
        return visit.template operator()<own>();
    }
}

/// The kinds of scales that the quantizers have a recipe for, and that every kernel can read.
TILEWRIGHT_CONSTEXPR bool has_known_scales(Format format) {
    const FormatInfo f = info(format);
    if (f.scaling == Scaling::none) return f.element == DType::bf16 || f.element == DType::f16;
    if (is_int4(format)) return f.element == DType::u4 && f.scale == DType::f32;
    if (f.element == DType::s8) return f.scaling == Scaling::row && f.scale == DType::f32;
    if (f.scaling != Scaling::block) {
        return f.element == DType::e4m3 && f.scale == DType::f32 &&
               f.block == (f.scaling == Scaling::tile ? 128 : 0);
    }
    if (is_mx(format)) return f.block == 32 && info(f.element).exponent_bits > 0;
    return f.element == DType::e2m1 && f.scale == DType::ue4m3 && f.block == 16;
}
static_assert(
    holds_for_all_formats<has_known_scales>,
    "a format has a new kind of scales: add it to load_scale and to quantize/recipes.hpp");

TILEWRIGHT_HOST_DEVICE inline float decode_element(Format format, uint32_t code) {
    return visit_element(format, [&]<DType element>() { return decode<element>(code); });
}

}  // namespace detail
}  // namespace tilewright
