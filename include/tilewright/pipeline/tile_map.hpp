// Describes tensors to the copy engine, on the host, for the tiles of shared_tile.hpp.
#pragma once

#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright {

/// A tensor to load tiles from. Extents and strides count elements, and the contiguous dimension is
/// the last: `make_tile_source<Tile>(data, {heads, tokens, 128}, {tokens * 128, 128, 1})`.
template <class Tile, int rank>
TileSource<Tile, rank> make_tile_source(const typename Tile::Value* data,
                                        const int64_t (&extents)[rank],
                                        const int64_t (&strides)[rank]) {
    return {detail::encode_map(detail::tile_map_fields<Tile, false>(data, extents, strides))};
}

/// A tensor to store tiles to.
template <class Tile, int rank>
TileTarget<Tile, rank> make_tile_target(typename Tile::Value* data, const int64_t (&extents)[rank],
                                        const int64_t (&strides)[rank]) {
    return {detail::encode_map(detail::tile_map_fields<Tile, true>(data, extents, strides))};
}

}  // namespace tilewright
