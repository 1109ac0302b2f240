// Makes tensor maps on the host. The driver is reached through the runtime, so nothing links to it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/layout/swizzle.hpp"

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

inline auto tensor_map_encoder() {
    static const auto encoder = [] {
        void* entry = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault,
                                         nullptr);
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
    }();
    if (!encoder) throw Error("tensor maps need a CUDA 12 driver or newer", Error::Kind::runtime);
    return encoder;
}

constexpr CUtensorMapDataType unsigned_map_type(int bytes) {
    return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                        : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

/// The contiguous dimension comes first, and has no stride. Strides count bytes.
template <int rank>
TensorMap encode_tensor_map(const void* data, CUtensorMapDataType type,
                            const cuuint64_t (&extents)[rank],
                            const cuuint64_t (&strides)[rank - 1], const cuuint32_t (&box)[rank],
                            SwizzleMode swizzle) {
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    CUtensorMap encoded;
    const CUresult result = tensor_map_encoder()(
        &encoded, type, rank, const_cast<void*>(data), extents, strides, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(byte_swizzle(swizzle).bits),
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    TILEWRIGHT_CHECK(result == CUDA_SUCCESS,
                     "the driver refused the tensor map: it needs a current context, extents below "
                     "2^32 and a row stride below 2^40 bytes");
    TensorMap map;
    std::memcpy(&map, &encoded, sizeof map);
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
