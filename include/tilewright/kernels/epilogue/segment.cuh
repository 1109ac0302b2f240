// A warp's whole part in one segment of a product whose operands are not decoded.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/atom/mma_id.hpp"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"

namespace tilewright::detail {

/// `find(tile)` gives the place of the warp's corner of a tile. If the segment is a part of its
/// tile, the last warp to finish that corner adds the parts up and stores them. `store`
/// may do that in a way of its own, and returns whether it did.
template <class K, class Find, class Multiply, class Store = StoreToY>
TILEWRIGHT_DEVICE void complete_segment(const GemmParams& p, Segment segment, Find find,
                                        Multiply multiply, Store store = {}) {
    Place place = find(segment.tile);
    TileScaling<K::held, Scaled::both> scaling;
    const auto load = [&] { scaling.load_scales(p, place), scaling.load_rest(p, place); };
    const auto is_empty = [&] { return place.token >= place.end || place.row >= p.n; };
    const auto total = [&] {
        return StreamKReduce<K::consumers>(p.schedule, segment.tile, p.workspace);
    };
    const bool is_split = segment.end - segment.begin < p.schedule.steps;
    if (K::has_spare_registers) load();
    scaling.prefetch(p, place);
    if (is_split && !is_empty()) total().prepare();
    Fragment<float, K::held> acc = {};
    multiply(acc.registers);
    if constexpr (!K::has_spare_registers) {
        pin_registers(segment.tile);
        place = find(segment.tile);
    }
    if (!is_empty() && (!is_split || total().finish(acc.registers))) {
        if (!K::has_spare_registers) load();
        scaling.combine(p);
        bool is_stored = false;
        if constexpr (!same_type<Store, StoreToY>) is_stored = store(place, acc, scaling);
        if (!is_stored) TileStore<K::held>(p, place)(acc, scaling, StoreToY{});
    }
    // Or ptxas takes the next mainloop to be divergent, and keeps it out of the uniform registers.
    __syncwarp();
}

/// Which lane holds which element where a warp repeats mma.sync over a tile, first along the
/// tokens. A warp's rows of a wgmma lie the same way.
TILEWRIGHT_CONSTEXPR Partition warp_accumulators(int tokens, int rows) {
    const Layout atom =
        composition(Layout({16, 8}, {1, tokens}), "sm80_m16n8k16_f32_bf16_bf16"_mma.c_layout());
    const Layout repeats({tokens / 16, rows / 8}, {16, 8 * tokens});
    return {make_layout(atom.mode(0), make_layout(atom.mode(1), repeats)), tokens, rows};
}

}  // namespace tilewright::detail
