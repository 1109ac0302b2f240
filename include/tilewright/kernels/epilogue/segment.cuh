// A warp's whole part in one segment of a product whose operands are not decoded.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/atom/mma_id.hpp"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"

namespace tilewright::detail {

/// In place of TileScaling, for sums that are stored in their own type.
struct NoScaling {
    template <int, int>
    TILEWRIGHT_DEVICE void apply(const GemmParams&, int, auto&) const {}
};

/// `find(tile)` gives the place of the warp's corner of a tile. If the segment is a part of its
/// tile, the last warp to finish that corner adds the parts up and stores them. `store`
/// may do that in a way of its own, and returns whether it did.
template <class K, class Sum = float, class Find, class Multiply, class Store = StoreToY>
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
    const auto is_stored = [&](auto& acc, const auto& by) {
        if constexpr (same_type<Store, StoreToY>) {
            return false;
        } else {
            return store(place, acc, by);
        }
    };
    const auto store_floats = [&](Fragment<float, K::held>& acc) {
        if (!K::has_spare_registers) load();
        scaling.combine(p);
        if (!is_stored(acc, scaling)) TileStore<K::held>(p, place)(acc, scaling, StoreToY{});
    };
    if constexpr (!same_type<Sum, double>) {
        if (K::has_spare_registers) load();
        scaling.prefetch(p, place);
    }
    if (is_split && !is_empty()) total().prepare();
    Fragment<Sum, K::held> acc = {};
    multiply(acc.registers);
    if constexpr (!K::has_spare_registers) {
        pin_registers(segment.tile);
        place = find(segment.tile);
    }
    if (!is_empty() && (!is_split || total().finish(acc.registers))) {
        if constexpr (same_type<Sum, float>) {
            store_floats(acc);
        } else if (same_type<Sum, double> || p.epilogue.y.type == DType::s32) {
            if (!is_stored(acc, NoScaling{})) store_exact<K::held>(p, place, acc.registers);
        } else if constexpr (same_type<Sum, int32_t>) {
            Fragment<float, K::held> floats;
#pragma unroll
            for (int i = 0; i < acc.count; ++i) floats.registers[i] = float(acc.registers[i]);
            store_floats(floats);
        }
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
