// Operands that the tensor cores take only after they are written in a wider type.
#pragma once

#include "tilewright/format/scale_layout.hpp"
#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright::detail {

/// A promoting kernel scales its partial sums by a new factor after this much of K.
inline constexpr int promoted_depth = info(Format::fp8_block).block;

/// How tensor cores without block scales multiply.
struct OperandKind {
    DType type;
    /// Whether they only ever sum a `run` of terms, which is then added to an fp32 total. FP8's
    /// accumulator is too short for more, and fp8_block's scales change that often.
    bool promotes;
    int run = promoted_depth;

    bool operator==(const OperandKind&) const = default;
    /// Whether its kernels also serve `linear`, and so experts.
    TILEWRIGHT_CONSTEXPR bool takes_packed() const { return type == DType::s8; }
};
/// Tensor cores truncate their sums, which in a longer run would show in an fp32 product.
inline constexpr OperandKind fp32_kind{DType::tf32, true, 32};
inline constexpr OperandKind operand_kinds[] = {
    {DType::bf16, false}, {DType::f16, false}, {DType::e4m3, true},
    {DType::bf16, true},  {DType::tf32, true}, {DType::tf32, false},
    {DType::s8, false},   {DType::f64, false}, fp32_kind};
inline constexpr int kind_count = sizeof operand_kinds / sizeof(OperandKind);

/// Puts scales from 128x4 order into rows. An item is one scale.
struct UntileScales {
    ScaleView<const uint8_t> from;
    MatrixView to;

    Items items() const { return {to.rows, to.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t col) const {
        to.at<uint8_t>(row, col) = from(row, col);
    }
};

/// Values that no operand type holds, as sums of bf16 terms. Each term of one side must meet each
/// of the other, so a row is `slots` runs of K side by side, with the smallest terms first.
struct OperandTerms {
    int count = 1;
    int slots = 1;
    int repeats = 1;  ///< slots in a row with the same term

    TILEWRIGHT_HOST_DEVICE float in_slot(int slot, float value) const {
        const auto top = [](float v) {
            return bit_cast<float>(bit_cast<uint32_t>(v) & 0xFFFF0000);
        };
        for (int i = slot / repeats % count + 1; i < count; ++i) value -= top(value);
        return top(value);
    }
};

/// Writes code x block scale in a type that holds it exactly, and stacks a batch along the rows.
/// Scales in fp32 are left for the accumulators, unless they vary along K and there are terms. An
/// item is `span` neighbours in a row.
template <bool has_terms>
struct Widen {
    static constexpr int span = 16;
    ConstQuantizedView from;
    int64_t batch_stride;
    MatrixView to;  ///< bf16, f16 or f32, with 16-byte aligned rows padded to `span`
    /// If not null, it gets the products of the fp32 scales: [row], or [tile, row].
    float* scales = nullptr;
    OperandTerms terms = {};

    Items items() const { return {to.rows, to.row_stride / terms.slots / span}; }
    TILEWRIGHT_HOST_DEVICE void operator()(uint32_t line, uint32_t index) const {
        const uint32_t rows = from.rows(), row = line % rows, first = index * span;
        float values[span] = {};
        const ConstQuantizedView q = moved(from, line / rows * batch_stride);
        const bool is_scaled = has_byte_scales(q.format) ||
                               (has_terms && terms.count > 1 && scales_vary_along_k(q.format));
        visit_format(q.format, [&]<Format format>() {
            if constexpr (has_terms || !is_int4(format))
                load<format>(q, row, first, is_scaled, values);
        });
        has_terms ? store_terms(line, first, values)
                  : store_rounded(to.type, address_of(to, line, first), values);

        const bool is_tiled = info(q.format).scaling == Scaling::tile && !is_scaled;
        if (!scales || (is_tiled ? first % promoted_depth : first) != 0) return;
        scales[int64_t(first / promoted_depth) * rows + row] =
            (is_scaled ? 1 : load_scale(q, row, first)) * load_global_scale(q, row);
    }

private:
    TILEWRIGHT_HOST_DEVICE void store_terms(int64_t line, int64_t first,
                                            const float (&values)[span]) const {
        TILEWRIGHT_ROLLED
        for (int slot = 0; slot < terms.slots; ++slot) {
            float own[span];
            for (int i = 0; i < span; ++i) own[i] = terms.in_slot(slot, values[i]);
            Vector<DType::bf16, span>::rounded(own).store(
                address_of(to, line, to.row_stride / terms.slots * slot + first));
        }
    }

    /// Compiled for each format, so that no item looks anything up in the tables.
    template <Format format>
    TILEWRIGHT_HOST_DEVICE static void load(const ConstQuantizedView& q, int64_t row, int64_t first,
                                            bool is_scaled, float (&values)[span]) {
        const ConstMatrixView& codes = q.codes;
        const ConstQuantizedView known{format, codes, q.scales, {}, q.zero_points};
        const float scale =
            scales_vary_along_k(format) && is_scaled ? load_scale(known, row, first) : 1.0f;
        const uint32_t zero = is_int4(format) ? load_zero_point(known, row, first) : 0;
        constexpr DType element = info(format).element;
        constexpr int bits = info(element).bits, unit_bits = bits == 16 ? 16 : 8;
        const int64_t offset = first * bits / unit_bits;
        ConstMatrixView piece = codes;
        piece.data = address_of(codes, row, offset, unit_bits / 8);
        uint32_t loaded[span];
        for (int i = 0; i < span; ++i) {
            // Blocks never end within a span.
            const bool inside =
                has_byte_scales(format) || i * bits / unit_bits < int(codes.cols - offset);
            loaded[i] = inside ? load_code<element>(piece, 0, i) : zero;
        }
        for (int i = 0; i < span; ++i)
            values[i] = (decode<element>(loaded[i]) - float(zero)) * scale;
    }
};
/// Two jobs, as terms would slow the usual one. INT4 always needs them.
using WidenOperand = Widen<false>;
using WidenToTerms = Widen<true>;

}  // namespace tilewright::detail
