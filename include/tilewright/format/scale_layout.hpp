// The 128x4 order of one-byte block scales, which Blackwell's GEMMs read from global memory.
//
// The scale matrix is padded to whole blocks of 128 rows by 4 columns, stored row-major by block.
// Within a block, rows r, r + 32, r + 64 and r + 96 share 16 bytes.
#pragma once

#include "tilewright/layout/view.hpp"

namespace tilewright {
namespace detail {

struct ScaleRows {
    static constexpr Layout inner{{32, 4}, {16, 4}};
};

struct ScaleColumns {
    static constexpr Layout inner{4, 1};
};

template <class Byte>
using ScaleView = TileView<Byte, ScaleRows, ScaleColumns>;

}  // namespace detail

/// The bytes of a matrix of scales, padding included.
TILEWRIGHT_CONSTEXPR int64_t scale_128x4_bytes(int64_t rows, int64_t columns) {
    TILEWRIGHT_CHECK(rows >= 0 && rows <= detail::largest_index && columns >= 0 &&
                         columns <= detail::largest_index,
                     "the extents of a scale matrix must be from 0 to 2^62");
    return detail::checked_product(round_up(rows, 128), round_up(columns, 4));
}

/// Scales in 128x4 order, indexed by (row, scale column).
template <class Byte>
TILEWRIGHT_FOLDED detail::ScaleView<Byte> scale_128x4_view(Byte* data, int64_t rows,
                                                           int64_t columns) {
    return {data, {rows, columns}, {128 * round_up(columns, 4), 128 * 4}};
}

/// (row, k, batch) to a byte, with k in data elements, `block` of which share a scale.
TILEWRIGHT_CONSTEXPR Layout scale_128x4_layout(int64_t rows, int64_t k, int64_t block,
                                               int64_t batches = 1) {
    TILEWRIGHT_CHECK(rows > 0 && k > 0 && block > 0 && batches > 0,
                     "rows, k, the block and the number of batches must be at least 1");
    const int64_t columns = (k - 1) / block + 1, bytes = scale_128x4_bytes(rows, columns);
    const auto view = scale_128x4_view<const uint8_t>(nullptr, rows, columns);
    constexpr Layout down = detail::ScaleRows::inner, across = detail::ScaleColumns::inner;
    return make_layout(make_layout(down, Layout(ceil_div(rows, 128), view.strides[0])),
                       make_layout(make_layout(Layout(block, 0), across),
                                   Layout(ceil_div(columns, 4), view.strides[1])),
                       Layout(batches, bytes));
}

/// Writes scale_128x4_bytes bytes to `to`. The padding is zero, since NaN there would spread.
TILEWRIGHT_CONSTEXPR void to_128x4(const TileView<const uint8_t>& scales, uint8_t* to) {
    const auto blocked = scale_128x4_view(to, scales.extents[0], scales.extents[1]);
    for (int64_t row = 0; row < round_up(scales.extents[0], 128); ++row) {
        for (int64_t column = 0; column < round_up(scales.extents[1], 4); ++column) {
            blocked(row, column) = scales.contains(row, column) ? scales(row, column) : 0;
        }
    }
}

TILEWRIGHT_CONSTEXPR void from_128x4(const uint8_t* from, const TileView<uint8_t>& scales) {
    const auto blocked = scale_128x4_view(from, scales.extents[0], scales.extents[1]);
    for (int64_t row = 0; row < scales.extents[0]; ++row) {
        for (int64_t column = 0; column < scales.extents[1]; ++column) {
            scales(row, column) = blocked(row, column);
        }
    }
}

}  // namespace tilewright
