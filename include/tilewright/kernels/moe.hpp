// What surrounds the two grouped products of a mixture-of-experts layer, for any device.
//
// A slot is one of a token's top_k choices. Slots are sorted by expert, stably and with the skipped
// ones last, and each becomes a row of the products.
#pragma once

#include <cmath>

#include "tilewright/kernels/epilogue.hpp"

namespace tilewright::detail::mixture {

/// Neighbours in a row of 16-bit values, moved by one instruction.
struct alignas(16) Piece {
    static constexpr int size = 8;
    uint32_t pairs[size / 2];

    TILEWRIGHT_HOST_DEVICE uint32_t operator[](int i) const {
        return pairs[i / 2] >> 16 * (i % 2) & 0xFFFF;
    }
    /// Into a place that holds 0.
    TILEWRIGHT_HOST_DEVICE void put(int i, uint32_t code) { pairs[i / 2] |= code << 16 * (i % 2); }

    TILEWRIGHT_HOST_DEVICE static int count_in(const MatrixView& matrix) {
        return ceil_div(int(matrix.cols), size);
    }

    /// How many of a row's pieces can be reached as a whole.
    static int whole_in(const ConstMatrixView& matrix) {
        const bool aligned = reinterpret_cast<uintptr_t>(matrix.data) % sizeof(Piece) == 0 &&
                             matrix.row_stride % size == 0 && matrix.col_stride == 1;
        return aligned && info(matrix.type).bits == 16 ? int(matrix.cols / size) : 0;
    }

    TILEWRIGHT_HOST_DEVICE static Piece load(const ConstMatrixView& matrix, int64_t row,
                                             int index) {
        const auto* first = static_cast<const uint16_t*>(matrix.data) + row * matrix.row_stride;
#if defined(__CUDA_ARCH__)
        return reinterpret_cast<const Piece*>(first)[index];
#else
        Piece piece;
        __builtin_memcpy(&piece, first + index * size, sizeof piece);
        return piece;
#endif
    }

    /// From any matrix, with `whole_in` it. Past the end of the row it has zeros.
    TILEWRIGHT_HOST_DEVICE static Piece read(const ConstMatrixView& matrix, int whole, int64_t row,
                                             int index) {
        if (index < whole) return load(matrix, row, index);
        Piece piece{};
        for (int i = 0; i < size; ++i) {
            const int col = index * size + i;
            if (col < matrix.cols) piece.put(i, matrix.at<const uint16_t>(row, col));
        }
        return piece;
    }

    TILEWRIGHT_HOST_DEVICE void store(const MatrixView& matrix, int64_t row, int index) const {
        auto* first = static_cast<uint16_t*>(matrix.data) + row * matrix.row_stride;
#if defined(__CUDA_ARCH__)
        reinterpret_cast<Piece*>(first)[index] = *this;
#else
        __builtin_memcpy(first + index * size, this, sizeof *this);
#endif
    }
};

/// The row of a skipped slot.
inline constexpr int no_row = -1;

/// Sorts the slots, and copies each one's token to its row.
struct Gather {
    ConstMatrixView x, ids;
    int experts;
    int32_t* offsets;  ///< each expert's first row, and the end of the last
    int32_t* rows;     ///< of each slot
    MatrixView out;    ///< with rows of whole pieces
    int whole = Piece::whole_in(x);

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
        return skipped ? Piece{} : Piece::read(x, whole, token, index);
    }
};

/// SwiGLU on the two halves of a 16-bit product, which is half the traffic of `linear`'s way.
struct GateHalves {
    ConstMatrixView gates, ups;
    Epilogue epilogue;
    MatrixView y;  ///< with rows of whole pieces
    int whole_gates = Piece::whole_in(gates), whole_ups = Piece::whole_in(ups);

    DType input_type() const { return gates.type; }

    template <DType type>
    TILEWRIGHT_HOST_DEVICE void make_piece(int row, int index) const {
        const Piece gate = Piece::read(gates, whole_gates, row, index);
        const Piece up = Piece::read(ups, whole_ups, row, index);
        Piece piece{};
        for (int i = 0; i < Piece::size; ++i)
            piece.put(i, encode<type>(epilogue.gated(decode<type>(gate[i]), decode<type>(up[i]))));
        piece.store(y, row, index);
    }
};

/// Adds up a token's weighted rows.
struct Combine {
    ConstMatrixView results;  ///< with rows of whole pieces
    const int32_t* rows;
    ConstMatrixView weights;
    MatrixView y;
    int whole = y.type == results.type ? Piece::whole_in(y) : 0;

    DType input_type() const { return results.type; }

    template <DType type>
    TILEWRIGHT_HOST_DEVICE void make_piece(int token, int index) const {
        constexpr int in_flight = 4;
        const int top_k = int(weights.cols);
        float sums[Piece::size] = {};
        TILEWRIGHT_ROLLED
        for (int first = 0; first < top_k; first += in_flight) {
            int own[in_flight];
            Piece values[in_flight] = {};
            float factors[in_flight] = {};
            for (int j = 0; j < in_flight; ++j)
                own[j] = first + j < top_k ? rows[token * top_k + first + j] : no_row;
            for (int j = 0; j < in_flight; ++j) {
                if (own[j] != no_row) values[j] = Piece::load(results, own[j], index);
            }
            for (int j = 0; j < in_flight; ++j) {
                if (own[j] != no_row) factors[j] = load_float(weights, token, first + j);
            }
            for (int j = 0; j < in_flight; ++j) {
                for (int i = 0; i < Piece::size; ++i)
                    sums[i] = fmaf(factors[j], decode<type>(values[j][i]), sums[i]);
            }
        }
        if (index < whole) {
            Piece piece{};
            for (int i = 0; i < Piece::size; ++i) piece.put(i, encode<type>(sums[i]));
            return piece.store(y, token, index);
        }
        for (int i = 0; i < Piece::size; ++i) {
            if (index * Piece::size + i < y.cols)
                store_float(y, token, index * Piece::size + i, sums[i]);
        }
    }
};

}  // namespace tilewright::detail::mixture
