// Operands that the tensor cores take only after they are written in a wider type.
#pragma once

#include "tilewright/format/scale_layout.hpp"
#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright::detail {

/// A promoting kernel adds its partial sums to the accumulators after this much of K.
inline constexpr int promoted_depth = info(Format::fp8_block).block;

/// How tensor cores without block scales multiply.
struct OperandKind {
    DType type;
    /// Whether they only ever sum `promoted_depth` terms. FP8's accumulator is too short for more,
    /// and fp8_block's scales change that often.
    bool promotes;
};
inline constexpr OperandKind operand_kinds[] = {{DType::bf16, false},
                                                {DType::f16, false},
                                                {DType::e4m3, true},
                                                {DType::bf16, true},
                                                {DType::tf32, true}};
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

/// Writes code x block scale in a type that holds it exactly, and stacks a batch along the rows.
/// Scales in fp32 are left for the accumulators. An item is `span` neighbours in a row.
struct WidenOperand {
    static constexpr int span = 16;
    ConstQuantizedView from;
    int64_t batch_stride;
    MatrixView to;  ///< bf16, f16 or f32, with 16-byte aligned rows padded to `span`
    /// If not null, it gets the products of the fp32 scales: [row], or [tile, row].
    float* scales = nullptr;

    Items items() const { return {to.rows, to.row_stride / span}; }
    TILEWRIGHT_HOST_DEVICE void operator()(uint32_t line, uint32_t index) const {
        const uint32_t rows = from.rows(), row = line % rows, first = index * span;
        float values[span];
        const ConstQuantizedView q = moved(from, line / rows * batch_stride);
        visit_format(q.format, [&]<Format format>() { load<format>(q, row, first, values); });
        store_rounded(to.type, address_of(to, line, first), values);

        const bool is_tiled = info(q.format).scaling == Scaling::tile;
        if (!scales || (is_tiled ? first % promoted_depth : first) != 0) return;
        scales[int64_t(first / promoted_depth) * rows + row] =
            (has_byte_scales(q.format) ? 1 : load_scale(q, row, first)) * load_global_scale(q, row);
    }

private:
    /// Compiled for each format, so that no item looks anything up in the tables.
    template <Format format>
    TILEWRIGHT_HOST_DEVICE static void load(const ConstQuantizedView& q, int64_t row, int64_t first,
                                            float (&values)[span]) {
        const ConstMatrixView& codes = q.codes;
        const float scale =
            has_byte_scales(format) ? load_scale({format, codes, q.scales}, row, first) : 1.0f;
        constexpr DType element = info(format).element;
        constexpr int bits = info(element).bits, unit_bits = bits == 16 ? 16 : 8;
        const int64_t offset = first * bits / unit_bits;
        ConstMatrixView piece = codes;
        piece.data = address_of(codes, row, offset, unit_bits / 8);
        uint32_t loaded[span];
        for (int i = 0; i < span; ++i) {
            // Only formats of whole bytes can end within a span.
            const bool inside = bits < 8 || i < int(codes.cols - offset);
            loaded[i] = inside ? load_code<element>(piece, 0, i) : 0;
        }
        for (int i = 0; i < span; ++i) values[i] = decode<element>(loaded[i]) * scale;
    }
};

}  // namespace tilewright::detail
