// What surrounds the two grouped products of a mixture-of-experts layer, for any device.
//
// A slot is one of a token's top_k choices. Slots are sorted by expert, stably and with the skipped
// ones last, and each becomes a row of the products.
#pragma once

#include <cmath>

#include "tilewright/kernels/epilogue/epilogue.hpp"

namespace tilewright::detail {

/// The steps move rows in pieces of this many 16-bit values.
inline constexpr int moe_piece = 8;

TILEWRIGHT_HOST_DEVICE inline int pieces_in(const MatrixView& matrix) {
    return ceil_div(int(matrix.cols), moe_piece);
}

/// How many of a row's pieces can be reached as a whole.
inline int whole_pieces(const ConstMatrixView& matrix) {
    const bool is_aligned = has_aligned_rows(matrix) && info(matrix.type).bits == 16;
    return is_aligned ? int(matrix.cols / moe_piece) : 0;
}

TILEWRIGHT_HOST_DEVICE inline void* piece_at(const ConstMatrixView& dense, int64_t row, int index) {
    return (uint16_t*)dense.data + row * dense.row_stride + index * moe_piece;
}

/// From any matrix, with its `whole_pieces`.
template <DType type>
TILEWRIGHT_HOST_DEVICE inline auto read_piece(const ConstMatrixView& matrix, int whole, int64_t row,
                                              int index) {
    using Piece = Vector<type, moe_piece>;
    return index < whole ? Piece::load(piece_at(matrix, row, index))
                         : Piece::gather(matrix, row, index * moe_piece);
}

/// The row of a skipped slot.
inline constexpr int no_row = -1;

/// Sorts the slots, and copies each one's token to its row.
struct Gather {
    using Piece = Vector<DType::bf16, moe_piece>;  ///< or f16: only the bits are copied

    ConstMatrixView x, ids;
    int experts;
    int32_t* offsets;  ///< each expert's first row, and the end of the last
    int32_t* rows;     ///< of each slot
    MatrixView out;    ///< with rows of whole pieces
    int whole = whole_pieces(x);

    TILEWRIGHT_HOST_DEVICE int slots() const { return int(out.rows); }
    TILEWRIGHT_HOST_DEVICE int token_of(unsigned slot) const { return slot / unsigned(ids.cols); }

    /// The slot's expert, or `experts` if it is skipped.
    TILEWRIGHT_HOST_DEVICE int bucket(unsigned slot) const {
        int64_t at = slot * ids.col_stride;
        if (ids.row_stride != ids.cols * ids.col_stride)
            at += token_of(slot) * (ids.row_stride - ids.cols * ids.col_stride);
        const int64_t id = ids.type == DType::s64 ? static_cast<const int64_t*>(ids.data)[at]
                                                  : static_cast<const int32_t*>(ids.data)[at];
        return id >= 0 && id < experts ? int(id) : experts;
    }

    /// Skipped slots get zeros, since a scale that all rows share would see their leftovers.
    TILEWRIGHT_HOST_DEVICE Piece read(bool skipped, int token, int index) const {
        return skipped ? Piece{} : read_piece<DType::bf16>(x, whole, token, index);
    }
};

/// Multiplies each slot's row by its weight, in place.
struct WeighRows {
    MatrixView x;  ///< with rows of whole pieces
    const int32_t* rows;
    ConstMatrixView weights;

    static constexpr bool uses_pdl = true;
    Items items() const { return {x.rows, pieces_in(x)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int slot, int index) const {
        if (rows[slot] == no_row) return;
        const float weight = load_float(weights, slot / weights.cols, slot % weights.cols);
        void* const at = piece_at(x, rows[slot], index);
        const auto piece = Gather::Piece::load(at);
        float values[moe_piece];
        for (int i = 0; i < moe_piece; ++i)
            values[i] =
                weight * (x.type == DType::bf16 ? piece[i] : half_of<DType::f16>(piece.code(i), 0));
        store_rounded(x.type, at, values);
    }
};

/// A gate on the two halves of a 16-bit product, which is half the traffic of `linear`'s way.
struct GateHalves {
    ConstMatrixView gates, ups;
    Epilogue epilogue;  ///< its y has rows of whole pieces
    int whole_gates = whole_pieces(gates), whole_ups = whole_pieces(ups);

    static constexpr bool uses_pdl = true;
    Items items() const { return {epilogue.y.rows, pieces_in(epilogue.y)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int row, int index) const {
        epilogue.y.type == DType::bf16 ? make_piece<DType::bf16>(row, index)
                                       : make_piece<DType::f16>(row, index);
    }

    template <DType type>
    TILEWRIGHT_HOST_DEVICE void make_piece(int row, int index) const {
        const auto g = read_piece<type>(gates, whole_gates, row, index);
        const auto u = read_piece<type>(ups, whole_ups, row, index);
        Vector<type, moe_piece> piece;
        float values[2 * moe_piece];
        for (int i = 0; i < moe_piece; ++i) values[2 * i] = g[i], values[2 * i + 1] = u[i];
        epilogue.activate(values);
        for (int i = 0; i < moe_piece; ++i) piece.put(i, encode<type>(values[2 * i]));
        piece.store(piece_at(epilogue.y, row, index));
    }
};

/// Adds up a token's weighted rows.
struct Combine {
    ConstMatrixView results;  ///< with rows of whole pieces
    const int32_t* rows;
    ConstMatrixView weights;  ///< all 1 if it has no data
    MatrixView y;
    int whole = y.type == results.type ? whole_pieces(y) : 0;

    static constexpr bool uses_pdl = true;
    Items items() const { return {y.rows, pieces_in(y)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int row, int index) const {
        results.type == DType::bf16 ? make_piece<DType::bf16>(row, index)
                                    : make_piece<DType::f16>(row, index);
    }

    template <DType type>
    TILEWRIGHT_HOST_DEVICE void make_piece(int token, int index) const {
        using Piece = Vector<type, moe_piece>;
        constexpr int in_flight = 4;
        const int top_k = int(weights.cols);
        float sums[moe_piece] = {};
        TILEWRIGHT_ROLLED
        for (int first = 0; first < top_k; first += in_flight) {
            int own[in_flight];
            Piece values[in_flight] = {};
            float factors[in_flight] = {};
            for (int j = 0; j < in_flight; ++j)
                own[j] = first + j < top_k ? rows[token * top_k + first + j] : no_row;
            for (int j = 0; j < in_flight; ++j) {
                if (own[j] != no_row) values[j] = Piece::load(piece_at(results, own[j], index));
            }
            for (int j = 0; j < in_flight; ++j) {
                if (own[j] != no_row)
                    factors[j] = weights.data ? load_float(weights, token, first + j) : 1;
            }
            for (int j = 0; j < in_flight; ++j) {
                for (int i = 0; i < moe_piece; ++i)
                    sums[i] = fmaf(factors[j], values[j][i], sums[i]);
            }
        }
        if (index < whole) {
            Piece piece{};
            for (int i = 0; i < moe_piece; ++i) piece.put(i, encode<type>(sums[i]));
            return piece.store(piece_at(y, token, index));
        }
        for (int i = 0; i < moe_piece; ++i) {
            if (index * moe_piece + i < y.cols)
                store_float(y, token, index * moe_piece + i, sums[i]);
        }
    }
};

}  // namespace tilewright::detail
