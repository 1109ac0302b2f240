// What every back end of `matmul` agrees on, and its jobs.
#pragma once

#include "tilewright/format/scale_layout.hpp"
#include "tilewright/kernels/elementwise.hpp"

namespace tilewright::detail {

/// Matrix number `index` of a batch, `stride` elements apart.
template <class Void>
TILEWRIGHT_HOST_DEVICE inline BasicMatrixView<Void> batch_member(BasicMatrixView<Void> first,
                                                                 int64_t stride, int64_t index) {
    const int bytes = first.type == DType::f32 ? 4 : 2;
    first.data = (char*)first.data + index * stride * bytes;
    return first;
}

/// One side of a batch of products. Only 16-bit formats have a stride.
struct BatchedOperand {
    ConstQuantizedView first;
    int64_t stride;

    TILEWRIGHT_HOST_DEVICE ConstQuantizedView operator[](int64_t index) const {
        return {first.format, batch_member(first.codes, stride, index), first.scales,
                first.global_scale};
    }
};

/// Scales in fp32, by row and by a second index: a part of K, or an expert. Absent ones are 1, and
/// a stride of 0 repeats them.
struct Factors {
    const float* data = nullptr;
    int64_t row_stride = 0, part_stride = 0;

    TILEWRIGHT_HOST_DEVICE float operator()(int row, int part = 0) const {
        return data ? data[row * row_stride + part * part_stride] : 1.0f;
    }
};

/// A promoting kernel adds its sums to the totals after this much of K.
inline constexpr int promoted_depth = info(Format::fp8_block).block;

/// How tensor cores without block scales multiply.
struct OperandKind {
    DType type;
    /// Whether they only ever sum `promoted_depth` terms. FP8's accumulator is too short for more,
    /// and fp8_block's scales change that often.
    bool promotes;

    constexpr bool operator==(const OperandKind&) const = default;
};

/// From sums to the result.
struct MatmulOutput {
    float alpha, beta;
    const float* device_alpha;
    ConstMatrixView c;
    MatrixView out;
    int64_t c_stride, out_stride;

    TILEWRIGHT_HOST_DEVICE float whole_alpha() const {
        return device_alpha ? alpha * *device_alpha : alpha;
    }
    TILEWRIGHT_HOST_DEVICE void store(int64_t batch, int64_t row, int64_t col, float sum) const {
        float value = sum * whole_alpha();
        if (beta != 0) value += beta * load_float(batch_member(c, c_stride, batch), row, col);
        store_float(batch_member(out, out_stride, batch), row, col, value);
    }
};

struct Product {
    BatchedOperand a, b;
    int64_t batches;
    MatmulOutput output;

    TILEWRIGHT_HOST_DEVICE int64_t m() const { return a.first.rows(); }
    TILEWRIGHT_HOST_DEVICE int64_t n() const { return b.first.rows(); }
    TILEWRIGHT_HOST_DEVICE int64_t k() const { return a.first.cols(); }
};

/// The whole product in plain fp32, for any device. An item is one element of the result.
struct PlainMatmul {
    /// Sums of this many terms are added to the total, which keeps its error small. Every scale
    /// serves a multiple of it.
    static constexpr int span = 16;
    Product product;

    /// scales_of(col) gives the Scales of b's row there.
    template <class ScalesOf>
    TILEWRIGHT_HOST_DEVICE static float dot(const ConstQuantizedView& a, int64_t a_row,
                                            const ConstQuantizedView& b, int64_t b_row,
                                            ScalesOf scales_of) {
        float total = 0;
        TILEWRIGHT_ROLLED
        for (int64_t first = 0; first < a.cols(); first += span) {
            const Scales a_scales(a, a_row, first), b_scales = scales_of(first);
            float sum = 0;
            TILEWRIGHT_ROLLED
            for (int64_t col = first; col < lesser(first + span, a.cols()); ++col) {
                sum += a_scales.weight(decode_element(a.format, load_code(a, a_row, col))) *
                       b_scales.weight(decode_element(b.format, load_code(b, b_row, col)));
            }
            total += sum;
        }
        return total;
    }
    TILEWRIGHT_HOST_DEVICE static float dot(const ConstQuantizedView& a, int64_t a_row,
                                            const ConstQuantizedView& b, int64_t b_row) {
        return dot(a, a_row, b, b_row, [&](int64_t col) { return Scales(b, b_row, col); });
    }

    int64_t count() const { return product.batches * product.m() * product.n(); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t col = item % product.n(), line = item / product.n();
        const int64_t row = line % product.m(), batch = line / product.m();
        product.output.store(batch, row, col, dot(product.a[batch], row, product.b[batch], col));
    }
};

/// Puts scales from 128x4 order into rows. An item is one scale.
struct UntileScales {
    ScaleView<const uint8_t> from;
    MatrixView to;

    int64_t count() const { return to.rows * to.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / to.cols, col = item % to.cols;
        to.at<uint8_t>(row, col) = from(row, col);
    }
};

/// Writes code x block scale in a type that holds it exactly, and stacks a batch along the rows.
/// Scales in fp32 are left for the sums. An item is `span` neighbours in a row.
struct WidenOperand {
    static constexpr int span = 16;
    BatchedOperand from;
    MatrixView to;  ///< bf16, f16 or f32, with 16-byte aligned rows padded to `span`

    template <int words>
    struct alignas(16) Piece {
        uint32_t bits[words];
    };

    int64_t count() const { return to.rows * (to.row_stride / span); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const uint32_t per_row = to.row_stride / span, rows = from.first.rows();
        const uint32_t line = item / per_row, row = line % rows;
        const uint32_t first = uint32_t(item - int64_t(line) * per_row) * span;
        float values[span];
        load(from[line / rows], row, first, values);
        store(item, values);
    }

private:
    /// Compiled for each format, so that no item looks anything up in the tables.
    template <int id = 0>
    TILEWRIGHT_HOST_DEVICE static void load(const ConstQuantizedView& q, int64_t row, int64_t first,
                                            float (&values)[span]) {
        constexpr auto format = Format(id);
        if constexpr (id + 1 < format_count) {
            if (q.format != format) return load<id + 1>(q, row, first, values);
        }
        const ConstMatrixView& codes = q.codes;
        const float scale =
            has_byte_scales(format) ? load_scale({format, codes, q.scales}, row, first) : 1.0f;
        constexpr DType element = info(format).element;
        constexpr int bits = info(element).bits, unit_bits = bits == 16 ? 16 : 8;
        const int64_t offset = first * bits / unit_bits;
        ConstMatrixView piece = codes;
        piece.data = static_cast<const uint8_t*>(codes.data) +
                     (row * codes.row_stride + offset * codes.col_stride) * (unit_bits / 8);
        uint32_t loaded[span];
        for (int i = 0; i < span; ++i) {
            // Only formats of whole bytes can end within a span.
            const bool inside = bits < 8 || i < int(codes.cols - offset);
            loaded[i] = inside ? load_code<element>(piece, 0, i) : 0;
        }
        for (int i = 0; i < span; ++i) values[i] = decode<element>(loaded[i]) * scale;
    }

    TILEWRIGHT_HOST_DEVICE void store(int64_t item, const float (&values)[span]) const {
        if (to.type == DType::f32) {
            Piece<span> piece;
            for (int i = 0; i < span; ++i) piece.bits[i] = bit_cast<uint32_t>(values[i]);
            static_cast<Piece<span>*>(to.data)[item] = piece;
            return;
        }
        Piece<span / 2> piece = {};
        if (to.type == DType::bf16) {
            for (int i = 0; i < span; ++i) {
                piece.bits[i / 2] |= bit_cast<uint32_t>(values[i]) >> 16 << (i % 2 * 16);
            }
        } else {
            for (int i = 0; i < span; ++i) {
                piece.bits[i / 2] |= encode<DType::f16>(values[i]) << (i % 2 * 16);
            }
        }
        static_cast<Piece<span / 2>*>(to.data)[item] = piece;
    }
};

}  // namespace tilewright::detail
