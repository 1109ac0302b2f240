// Tensor maps that a kernel makes, for tensors whose addresses or shapes the host does not know.
#pragma once

#include "tilewright/atom/map_edit.cuh"
#include "tilewright/pipeline/map_fields.hpp"
#include "tilewright/pipeline/tile_copy.cuh"

namespace tilewright {
namespace detail {

template <class Tile, int... index>
TILEWRIGHT_DEVICE void write_fields(TensorMap& map, const MapFields& f, Indices<index...>) {
    constexpr MapBox box = box_of<Tile>;
    constexpr int type = box.type == MapType::bf16 ? 10 : int(box.type);  // unlike the driver
    const MapEditor<on_use<Tile, Feature::tensormap_replace>> editor{map};
    editor.template start<sizeof...(index), type, byte_swizzle(box.swizzle).bits>(f.data);
    (editor.template set_dimension<index>(f.extents[index], f.box[index],
                                          f.strides[greater(index - 1, 0)]),
     ...);
    editor.release();
}

}  // namespace detail

/// One thread makes `source`, which lies in global memory, as `make_tile_source` would. A tensor
/// that breaks its rules fails the launch. No copy through the old map may be unfinished.
template <class Tile, int rank>
TILEWRIGHT_DEVICE void write_map(TileSource<Tile, rank>& source, const typename Tile::Value* data,
                                 const int64_t (&extents)[rank], const int64_t (&strides)[rank]) {
    const auto fields = detail::tile_map_fields<Tile, false>(data, extents, strides);
    detail::write_fields<Tile>(source.map, fields, detail::indices<rank>());
}

template <class Tile, int rank>
TILEWRIGHT_DEVICE void write_map(TileTarget<Tile, rank>& target, typename Tile::Value* data,
                                 const int64_t (&extents)[rank], const int64_t (&strides)[rank]) {
    const auto fields = detail::tile_map_fields<Tile, true>(data, extents, strides);
    detail::write_fields<Tile>(target.map, fields, detail::indices<rank>());
}

/// Makes TMA see a map in global memory as it is now. Every block calls it between a `write_map`
/// and its copies, even in a later kernel: in the thread that copies, or before a barrier with it.
template <class Tile, int rank, bool written>
TILEWRIGHT_DEVICE void acquire_map(const detail::TileMap<Tile, rank, written>& tensor) {
    detail::acquire_edits<detail::on_use<Tile, Feature::tma>>(tensor.map);
}

}  // namespace tilewright
