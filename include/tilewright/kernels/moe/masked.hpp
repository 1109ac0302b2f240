// The masked layout gives each expert `capacity` rows, of which a count on the device are in use.
// A grouped product wants those rows side by side.
#pragma once

#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright::detail {

/// Each expert's first row once the gaps are closed, and the end of the last.
struct MaskedOffsets {
    ConstMatrixView counts;
    int capacity;
    int32_t* offsets;

    static constexpr bool uses_pdl = true;
    Items items() const { return {1, counts.cols + 1}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int, int expert) const {
        int sum = 0;
        for (int e = 0; e < expert; ++e)
            sum += lesser(greater(counts.at<const int32_t>(0, e), 0), capacity);
        offsets[expert] = sum;
    }
};

/// Closes the gaps, or opens them again and fills them with zeros. Both matrices have one type.
struct MaskedCopy {
    using Piece = Vector<DType::f32, 4>;  ///< only the bits are copied

    ConstMatrixView from;
    MatrixView to;
    const int32_t* offsets;
    int capacity;
    bool closes;
    int piece = 128 / info(to.type).bits;
    int width = has_aligned_rows(from) && has_aligned_rows(to) && to.cols % piece == 0 ? piece : 1;
    /// Most rows are often gaps, so few items look at each.
    int lanes = int(lesser<int64_t>(to.cols / width, 128));

    static constexpr bool uses_pdl = true;
    Items items() const { return {to.rows, lanes}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int row, int lane) const {
        const int expert = row / capacity, closed = offsets[expert] + row % capacity;
        const bool is_used = closed < offsets[expert + 1];
        if (closes && !is_used) return;
        const int source = closes ? row : closed, target = closes ? closed : row;
        for (int64_t col = lane * width; col < to.cols; col += lanes * width) {
            if (width == 1) {
                store_float(to, target, col, is_used ? load_float(from, source, col) : 0);
            } else {
                const Piece bits = is_used ? Piece::load(address_of(from, source, col)) : Piece{};
                bits.store(address_of(to, target, col));
            }
        }
    }
};

}  // namespace tilewright::detail
