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

constexpr CUtensorMapDataType unsigned_map_type(int bytes) {
    return CUtensorMapDataType(unsigned_map(8 * bytes));
}

/// The bits that an element takes in global memory.
constexpr int map_element_bits(CUtensorMapDataType type) {
    switch (type) {  // clang-format off
        case CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B: case CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B: return 4;
        case CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B: return 6;
        case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 8;
        case CU_TENSOR_MAP_DATA_TYPE_UINT16: case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
        case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 16;
        case CU_TENSOR_MAP_DATA_TYPE_UINT64: case CU_TENSOR_MAP_DATA_TYPE_INT64:
        case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 64;
        default: return 32;
    }  // clang-format on
}

inline TensorMap encode_map(const MapFields& fields) {
    static const auto driver = find_driver_function<EncodeTiled>("cuTensorMapEncodeTiled");
    return encode_map(driver, fields);
}

/// The arrays are those of MapFields.
template <int rank>
TensorMap encode_tensor_map(const void* data, CUtensorMapDataType type,
                            const cuuint64_t (&extents)[rank],
                            const cuuint64_t (&strides)[rank - 1], const cuuint32_t (&box)[rank],
                            SwizzleMode swizzle) {
    MapFields fields{data, MapType(type), map_element_bits(type), rank, swizzle};
    std::memcpy(fields.extents, extents, sizeof extents);
    std::memcpy(fields.strides, strides, sizeof strides);
    std::memcpy(fields.box, box, sizeof box);
    return encode_map(fields);
}

}  // namespace detail

/// The map that copies between a row-major matrix in global memory and one `tile` of shared memory.
/// `row_stride` counts elements. The matrix's columns are the tile's contiguous mode.
template <SharedLayout tile>
TensorMap make_tensor_map(const void* data, int64_t rows, int64_t cols, int64_t row_stride) {
    static_assert(detail::is_tma_box(tile),
                  "a TMA tile has at most 256 dense rows, each as wide as its swizzle, of "
                  "elements of 8 bits or more: copy a larger one in several boxes");
    constexpr int bytes = tile.element_bits / 8;
    constexpr int inner = tile.major == Major::k ? 1 : 0;
    constexpr cuuint32_t box[] = {cuuint32_t(size(tile.layout.mode(inner))),
                                  cuuint32_t(size(tile.layout.mode(1 - inner)))};
    TILEWRIGHT_CHECK(rows > 0 && cols > 0, "a tensor map cannot describe an empty matrix");
    TILEWRIGHT_CHECK(reinterpret_cast<uint64_t>(data) % 16 == 0 && row_stride * bytes % 16 == 0,
                     "a tensor map needs its address and row stride at multiples of 16 bytes");
    return detail::encode_tensor_map<2>(data, detail::unsigned_map_type(bytes),
                                        {cuuint64_t(cols), cuuint64_t(rows)},
                                        {cuuint64_t(row_stride * bytes)}, box, tile.mode);
}

}  // namespace tilewright
