// Makes tensor maps on the host.
#pragma once

#include "tilewright/pipeline/driver.hpp"
#include "tilewright/pipeline/map_fields.hpp"

namespace tilewright {
namespace detail {

/// Whether the copy engine's dense rows, each as wide as the swizzle, are the tile's first two
/// modes.
constexpr bool is_tma_box(const SharedLayout& tile) {
    if (rank(tile.layout) < 2) return false;
    const int inner = tile.major == Major::k ? 1 : 0;
    const Layout across = tile.layout.mode(inner), down = tile.layout.mode(1 - inner);
    const Layout box = make_layout(across, down);
    return coalesce(box) == Layout(size(box), 1) && size(down) <= 256 && tile.element_bits >= 8 &&
           size(across) * tile.element_bits == 8 * int(tile.mode);
}

inline TensorMap encode_map(const MapFields& fields) {
    static const auto driver = find_driver_function<EncodeTiled>("cuTensorMapEncodeTiled");
    return encode_map(driver, fields);
}

}  // namespace detail

/// The map that copies between a row-major matrix in global memory and one `tile` of shared memory.
/// `row_stride` counts elements. The matrix's columns are the tile's contiguous mode.
template <SharedLayout tile>
TensorMap make_tensor_map(const void* data, int64_t rows, int64_t cols, int64_t row_stride) {
    static_assert(detail::is_tma_box(tile),
                  "a TMA tile has at most 256 dense rows, each as wide as its swizzle, of "
                  "elements of 8 bits or more: copy a larger one in several boxes");
    constexpr int bits = tile.element_bits, bytes = bits / 8, inner = tile.major == Major::k;
    constexpr uint32_t across = size(tile.layout.mode(inner)),
                       down = size(tile.layout.mode(!inner));
    TILEWRIGHT_CHECK(rows > 0 && cols > 0, "a tensor map cannot describe an empty matrix");
    TILEWRIGHT_CHECK(reinterpret_cast<uint64_t>(data) % 16 == 0 && row_stride * bytes % 16 == 0,
                     "a tensor map needs its address and row stride at multiples of 16 bytes");
    return detail::encode_map({data,
                               detail::unsigned_map(bits),
                               bits,
                               2,
                               tile.mode,
                               {uint64_t(cols), uint64_t(rows)},
                               {uint64_t(row_stride * bytes)},
                               {across, down}});
}

}  // namespace tilewright
