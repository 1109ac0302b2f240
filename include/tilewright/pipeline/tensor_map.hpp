// Makes tensor maps on the host.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/layout/swizzle.hpp"
#include "tilewright/pipeline/driver.hpp"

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
    return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                        : CU_TENSOR_MAP_DATA_TYPE_UINT64;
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

/// Bit 85 tells a Blackwell GPU that the tensor spans 128 KiB or more. Some drivers set it for a
/// smaller tensor with gaps, whose copies then fault now and then. Hopper ignores the bit.
inline void mend_small_map(TensorMap& map, double spanned_bytes) {
    if (spanned_bytes < 128 * 1024) map.opaque[85 / 8] &= ~(1 << 85 % 8);
}

/// The contiguous dimension comes first, and has no stride. Strides count bytes.
template <int rank>
TensorMap encode_tensor_map(const void* data, CUtensorMapDataType type,
                            const cuuint64_t (&extents)[rank],
                            const cuuint64_t (&strides)[rank - 1], const cuuint32_t (&box)[rank],
                            SwizzleMode swizzle) {
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    CUtensorMap encoded;
    const CUresult result = TILEWRIGHT_DRIVER(cuTensorMapEncodeTiled)(
        &encoded, type, rank, const_cast<void*>(data), extents, strides, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(byte_swizzle(swizzle).bits),
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    TILEWRIGHT_CHECK(result == CUDA_SUCCESS,
                     "the driver refused the tensor map: it needs a current context, extents below "
                     "2^32 and a row stride below 2^40 bytes");
    TensorMap map;
    std::memcpy(&map, &encoded, sizeof map);
    // Up to the last element's first byte, in a type that cannot wrap.
    double spanned_bytes = 1 + double((extents[0] - 1) * map_element_bits(type) / 8);
    for (int i = 1; i < rank; ++i) spanned_bytes += double(extents[i] - 1) * double(strides[i - 1]);
    mend_small_map(map, spanned_bytes);
    return map;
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
