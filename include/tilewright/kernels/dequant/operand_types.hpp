// The table of decoders, and the types that the kernels therefore multiply.
#pragma once

#include "tilewright/kernels/dequant/fp4_to_fp8.hpp"
#include "tilewright/kernels/dequant/int4.hpp"
#include "tilewright/kernels/dequant/int8.hpp"
#include "tilewright/kernels/dequant/no_decode.hpp"
#include "tilewright/kernels/dequant/to_half.hpp"

namespace tilewright::detail::dequant {

template <class First, class... Rest>
struct DecoderTable {
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        return (First::serves(format, operand) || ... || Rest::serves(format, operand));
    }

    /// Calls visit(packer) with the one that serves that order.
    template <class Visit>
    TILEWRIGHT_CONSTEXPR static auto visit(Order order, Visit visit) {
        if constexpr (sizeof...(Rest) > 0) {
            if (!First::serves(order.format, order.operand_bits == 8 ? DType::e4m3 : DType::bf16))
                return DecoderTable<Rest...>::visit(order, visit);
        }
        return visit(First{});
    }

    template <Format format, DType operand>
    TILEWRIGHT_CONSTEXPR static auto find() {
        if constexpr (First::serves(format, operand)) {
            return First{};
        } else {
            return DecoderTable<Rest...>::template find<format, operand>();
        }
    }
};

using Decoders = DecoderTable<NoDecode, ToHalf, Fp4ToFp8, Int4, Int8>;
constexpr bool has_decoder(Format format) { return Decoders::serves(format, DType::bf16); }
static_assert(holds_for_all_formats<has_decoder>, "a format has no decoder: add one to Decoders");

/// Whether Blackwell's conversion can make its 16-bit operands.
TILEWRIGHT_CONSTEXPR bool can_convert(Format format) { return info(format).element == DType::e2m1; }

/// Whether its weights can be packed as 2:4.
TILEWRIGHT_CONSTEXPR bool can_be_sparse(Format format) {
    const DType code = info(format).element;
    return info(code).bits == 16 || kernel_format(format) == Format::fp8_row;
}

/// A format of weights, and the type in which the tensor cores multiply them.
struct OperandTypes {
    Format format;
    DType operand;
    bool promotes;          ///< adds up in fp32 registers every 128 of K, or every 256 if it folds
    bool splits;            ///< each weight is two bf16 terms, as one would round it
    bool converts, sparse;  ///< see Order

    TILEWRIGHT_CONSTEXPR Order order() const {
        return {format, info(operand).bits, converts, sparse};
    }
    /// Whether it has every tile, and not only the common ones.
    TILEWRIGHT_CONSTEXPR bool is_tuned() const {
        if (is_int4(format)) return format == Format::int4_g64 && !splits;
        return code_bits(format) == 4 || format == Format::bf16 ||
               (operand == DType::e4m3 && promotes);
    }
    /// The weights' operand type. FP8 instructions can mix two, and e5m2 holds more MX scales.
    TILEWRIGHT_CONSTEXPR DType weight_operand() const {
        return order().folds() && is_mx(format) ? DType::e5m2 : operand;
    }
    /// Whether FP8 products add up in the tensor cores' own accumulator, for `fast_accumulation`.
    TILEWRIGHT_CONSTEXPR bool has_short_sums() const { return operand == DType::e4m3 && !promotes; }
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
        return splits || (operand == DType::bf16 && !is_int4(format)) || format == Format::fp16;
    }
    TILEWRIGHT_CONSTEXPR bool has_tile_scales() const {
        return info(format).scaling == Scaling::tile;
    }
    /// x has a scale for every token and 128 of K.
    TILEWRIGHT_CONSTEXPR bool scales_x() const {
        return operand == DType::e4m3 && has_tile_scales();
    }
};

/// Each format with each operand type that a decoder gives it.
struct OperandTable {
    OperandTypes rows[4 * format_count] = {};
    int count = 0;

    constexpr OperandTable() {
        for (int id = 0; id < format_count; ++id) {
            for (const DType operand : {DType::bf16, DType::f16, DType::e4m3}) {
                const auto format = Format(id);
                if (format != kernel_format(format) || !Decoders::serves(format, operand)) continue;
                const bool is_tiled = info(format).scaling == Scaling::tile;
                if (is_tiled || operand == DType::e4m3)
                    rows[count++] = {format, operand, true, false, false, false};
                if (is_tiled || (is_int4(format) && operand == DType::e4m3)) continue;
                const bool is_bf16 = operand == DType::bf16;
                rows[count++] = {format, operand, false, is_bf16 && format == Format::fp16,
                                 false,  false};
                if (is_bf16 && is_int4(format))
                    rows[count++] = {format, operand, false, true, false, false};
            }
        }
        for (int i = 0, first_count = count; i < first_count; ++i) {
            OperandTypes row = rows[i];
            row.converts = can_convert(row.format) && row.operand != DType::e4m3;
            row.sparse = can_be_sparse(row.format) && !row.has_short_sums();
            if (row.converts || row.sparse) rows[count++] = row;
        }
    }
};
inline constexpr OperandTable operand_table;

/// -1 if there is none. `fast` asks for short sums, and an operand of f32 for the row that splits
/// weights. The order's operand bits are not read.
constexpr int find_types(Order order, DType operand, bool fast = false) {
    for (int i = 0; i < operand_table.count; ++i) {
        const OperandTypes& row = operand_table.rows[i];
        if (row.format != kernel_format(order.format) || row.converts != order.converts ||
            row.sparse != order.sparse)
            continue;
        if (operand == DType::f32 ? row.splits : row.operand == operand && !(fast && row.promotes))
            return i;
    }
    return -1;
}

#if defined(__CUDACC__)
/// A struct, as g++ 12 crashes on an alias of this `decltype`.
template <OperandTypes types>
struct PackerOf : decltype(Decoders::find<types.format, types.operand>()) {
    static constexpr Order order = types.order();
    using Dense =
        typename PackerOf::template Decoder<order, types.splits ? DType::f32 : types.operand>;
    using Type = Either<types.sparse, SparseDecoder<order, Dense>, Dense>;
};
template <OperandTypes types>
using DecoderOf = typename PackerOf<types>::Type;

/// All `threads` consumers of a CTA call it. `shared` has the types' `decoder_bytes`. The header
/// goes there at once, since a load after the mainloop would queue behind the next weights.
template <OperandTypes types>
TILEWRIGHT_DEVICE DecoderOf<types> make_decoder(const Weights& w, void* shared, int threads) {
    const DecoderRoom room{w, *static_cast<Header*>(shared), threads};
    if constexpr (types.has_header()) {
        if (threadIdx.x == 0) room.header = *w.header;
        sync_threads(1, threads);
    }
    return DecoderOf<types>(room);
}
#endif

}  // namespace tilewright::detail::dequant
