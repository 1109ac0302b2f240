// Describes tensors to the copy engine, on the host, for the tiles of shared_tile.hpp.
#pragma once

#include "tilewright/pipeline/shared_tile.hpp"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright {
namespace detail {

/// Only a reducing store reads the type. Any other copy needs just its width.
template <class T>
constexpr CUtensorMapDataType map_type() {
    if (same_type<T, float>) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    if (same_type<T, BFloat16>) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    if (same_type<T, Float16>) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    if (same_type<T, int32_t>) return CU_TENSOR_MAP_DATA_TYPE_INT32;
    return unsigned_map_type(sizeof(T));
}

template <class Tile, int rank>
TensorMap encode_tile_map(const void* data, const int64_t (&extents)[rank],
                          const int64_t (&strides)[rank]) {
    static_assert(rank >= 2 && rank <= 5, "a tensor map has 2 to 5 dimensions");
    using T = typename Tile::Value;
    constexpr int bits = Element<T>::bits, per_unit = bits < 8 ? 2 : 1;  // TMA sees FP4 as bytes
    TILEWRIGHT_CHECK(strides[rank - 1] == 1, "a tensor map's last dimension must have stride 1");
    TILEWRIGHT_CHECK(extents[rank - 1] % per_unit == 0, "4-bit rows must have an even length");
    TILEWRIGHT_CHECK(reinterpret_cast<uint64_t>(data) % 16 == 0,
                     "a tensor map's address must be a multiple of 16 bytes");
    cuuint64_t counts[rank], pitches[rank - 1];
    for (int i = 0; i < rank; ++i) {
        const int64_t extent = extents[rank - 1 - i];
        TILEWRIGHT_CHECK(extent > 0 && extent <= INT32_MAX,
                         "a tensor map's extents must be from 1 to 2^31 - 1");
        counts[i] = i == 0 ? extent / per_unit : extent;
        if (i == 0) continue;
        // TMA checks even the stride of an extent of 1, which means nothing.
        const int64_t stride = extent == 1 ? 128 / bits : strides[rank - 1 - i];
        TILEWRIGHT_CHECK(
            stride >= 0 && stride < (int64_t(8) << 40) / bits && stride * bits % 128 == 0,
            "a tensor map's strides must be multiples of 16 bytes, from 0 to below 2^40");
        pitches[i - 1] = stride * bits / 8;
    }
    cuuint32_t box[rank] = {Tile::box_line / per_unit, Tile::box_lines};
    for (int i = 2; i < rank; ++i) box[i] = 1;
    return encode_tensor_map<rank>(data, map_type<T>(), counts, pitches, box, Tile::layout.mode);
}

}  // namespace detail

/// A tensor to load tiles from. Extents and strides count elements, and the contiguous dimension is
/// the last: `make_tile_source<Tile>(data, {heads, tokens, 128}, {tokens * 128, 128, 1})`.
template <class Tile, int rank>
TileSource<Tile, rank> make_tile_source(const typename Tile::Value* data,
                                        const int64_t (&extents)[rank],
                                        const int64_t (&strides)[rank]) {
    return {detail::encode_tile_map<Tile>(data, extents, strides)};
}

/// A tensor to store tiles to.
template <class Tile, int rank>
TileTarget<Tile, rank> make_tile_target(typename Tile::Value* data, const int64_t (&extents)[rank],
                                        const int64_t (&strides)[rank]) {
    const TensorMap map = detail::encode_tile_map<Tile>(data, extents, strides);
    TILEWRIGHT_CHECK(extents[rank - 1] * detail::Element<typename Tile::Value>::bits % 128 == 0,
                     "TMA stores 16 bytes at a time, and would write past the end of these rows: "
                     "make them a multiple of 16 bytes long, or use store_tile");
    return {map};
}

}  // namespace tilewright
