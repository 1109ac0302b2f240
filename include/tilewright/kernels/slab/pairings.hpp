// What the kernels that decode slabs multiply.
#pragma once

#include "tilewright/kernels/slab/weight_order.hpp"

namespace tilewright::detail::slab {

/// A format of weights, and the type in which the tensor cores multiply them.
struct Pairing {
    Format format;
    DType operand;
    bool promotes;  ///< adds up in fp32 registers every 128 of K, or every 256 if it folds
    bool tuned;     ///< has every tile, and not only the common ones

    TILEWRIGHT_CONSTEXPR Order order() const { return {format, info(operand).bits}; }
    /// The weights' operand type. FP8 instructions can mix two, and e5m2 holds more MX scales.
    TILEWRIGHT_CONSTEXPR DType weight_operand() const {
        return order().folds() && is_mx(format) ? DType::e5m2 : operand;
    }
    /// Whether weights are decoded, and not multiplied as they are.
    TILEWRIGHT_CONSTEXPR bool decodes() const { return info(format).element != operand; }
    /// Whether the kernel reads the weights' Header.
    TILEWRIGHT_CONSTEXPR bool has_header() const { return decodes() && format != Format::fp16; }
    TILEWRIGHT_CONSTEXPR bool has_scale_table() const {
        return order().may_spread() && operand != DType::bf16;
    }
    TILEWRIGHT_CONSTEXPR int scale_table_bytes() const {
        return has_scale_table() ? 256 * order().entry_bytes() : 0;
    }
    /// How weights whose scales spread widely are multiplied; see spread.cuh.
    TILEWRIGHT_CONSTEXPR bool spreads_by_blocks() const {
        return has_scale_table() && is_mx(format);
    }
    TILEWRIGHT_CONSTEXPR bool spreads_by_terms() const {
        return order().may_spread() && !spreads_by_blocks();
    }
    /// A decoder's shared memory holds a copy of the header, and then the scale table.
    TILEWRIGHT_CONSTEXPR int decoder_bytes() const {
        return has_header() ? sizeof(Header) + scale_table_bytes() : 0;
    }
    /// Whether x may come as several terms. Only fp16 weights ask for fp16 ones.
    TILEWRIGHT_CONSTEXPR bool takes_x_terms() const {
        return operand == DType::bf16 || format == Format::fp16;
    }
    /// x has a scale for every token and 128 of K.
    TILEWRIGHT_CONSTEXPR bool scales_x() const {
        return operand == DType::e4m3 && info(format).scaling == Scaling::tile;
    }
};

// fp8 runs as fp8_row.
// clang-format off
inline constexpr Pairing pairings[] = {
    {Format::nvfp4,      DType::bf16, false, true},
    {Format::nvfp4,      DType::f16,  false, true},
    {Format::nvfp4,      DType::e4m3, true,  true},
    {Format::nvfp4,      DType::e4m3, false, true},
    {Format::mxfp4,      DType::bf16, false, true},
    {Format::mxfp4,      DType::f16,  false, true},
    {Format::mxfp4,      DType::e4m3, true,  true},
    {Format::mxfp4,      DType::e4m3, false, true},
    {Format::mxfp6_e2m3, DType::bf16, false, false},
    {Format::mxfp6_e2m3, DType::f16,  false, false},
    {Format::mxfp6_e3m2, DType::bf16, false, false},
    {Format::mxfp6_e3m2, DType::f16,  false, false},
    {Format::mxfp8,      DType::bf16, false, false},
    {Format::mxfp8,      DType::f16,  false, false},
    {Format::fp8_row,    DType::bf16, false, false},
    {Format::fp8_row,    DType::f16,  false, false},
    {Format::fp8_row,    DType::e4m3, true,  true},
    {Format::fp8_row,    DType::e4m3, false, false},
    {Format::fp8_block,  DType::bf16, true,  false},
    {Format::fp8_block,  DType::f16,  true,  false},
    {Format::fp8_block,  DType::e4m3, true,  true},
    {Format::bf16,       DType::bf16, false, true},
    {Format::fp16,       DType::f16,  false, false},
    {Format::fp16,       DType::bf16, false, false},
};
// clang-format on
inline constexpr int pairing_count = sizeof(pairings) / sizeof(Pairing);

/// -1 if there is none. `fast` asks for FP8 operands on the tensor cores' own short accumulator.
constexpr int find_pairing(Format format, DType operand, bool fast = false) {
    for (int i = 0; i < pairing_count; ++i) {
        const Pairing& p = pairings[i];
        if (p.format != (format == Format::fp8 ? Format::fp8_row : format)) continue;
        if (p.operand == operand && !(fast && p.promotes)) return i;
    }
    return -1;
}

}  // namespace tilewright::detail::slab
