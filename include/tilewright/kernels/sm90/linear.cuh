// Hopper's linear layer, for every M and format. Two threads fill rings of stages with x and packed
// weights (producer.cuh). Warpgroups multiply them (transposed.cuh or upright.cuh), add up what
// other blocks have of the same tile, and store it.
#pragma once

#include "tilewright/kernels/cluster_sum.cuh"
#include "tilewright/kernels/sm90/producer.cuh"
#include "tilewright/kernels/sm90/transposed.cuh"
#include "tilewright/kernels/sm90/upright.cuh"
#include "tilewright/kernels/split_sum.cuh"

namespace tilewright::detail::sm90 {

template <class K>
using Mainloop = std::conditional_t<K::upright, Upright<K>, Transposed<K>>;

/// The block has one tile, or a part of its K.
template <class K, class Epilogue>
TILEWRIGHT_DEVICE void consume_in_cluster(const Params& p, int group, const Epilogue& epilogue) {
    constexpr ClusterShares shares = K::tile.shares(1);
    Mainloop<K> mainloop(p, group);
    Segments segments(p.schedule, blockIdx.x);
    Segment segment;
    Place place;
    if (!K::next(p, segments, segment, place)) return;
    const ClusterSum<shares> total(p.schedule.cluster, group * group_threads, shared + K::x_at,
                                   Rings<K>(p).inbox);
    typename Mainloop<K>::Sums sums = {};
    wait_for_prior_kernels();
    mainloop.multiply(place, warp_uniform(segment.end - segment.begin), sums);
    // The sums take over the rings' memory.
    total.send(sums);
    if (total.own().begin >= total.own().end) return;
    const auto output = mainloop.output(place, total.own());
    total.receive(sums);
    output.store(p, epilogue, sums);
}

template <class K, class Epilogue>
TILEWRIGHT_DEVICE void consume_tiles(const Params& p, int group, const Epilogue& epilogue) {
    constexpr int consumers = K::tile.consumers(), quads = K::tile.sums() / 4;
    Mainloop<K> mainloop(p, group);
    Segments segments(p.schedule, K::worker(p));
    Segment segment;
    Place place;
    while (K::next(p, segments, segment, place)) {
        const int steps = warp_uniform(segment.end - segment.begin);
        const bool is_split = steps < p.schedule.steps;
        const WorkspaceSum<consumers> total(
            p.schedule, segment.tile,
            static_cast<char*>(p.workspace) + K::member(p) * p.member_workspace, K::worker(p));
        typename Mainloop<K>::Sums sums = {};
        wait_for_prior_kernels();
        if (is_split) total.prepare();
        mainloop.multiply(place, steps, sums);
        const auto output = mainloop.output(place, {0, quads});
        if (!is_split || total.finish(sums)) output.store(p, epilogue, sums);
        // Or ptxas takes the mainloop to be divergent, and keeps it out of the uniform registers.
        __syncwarp();
    }
    if (K::is_grouped(p))
        K::expert_tiles(p).clear_other_rows(p.y, p.m, threadIdx.x / 32, consumers / 32);
}

/// `epilogue(token, col, first, second)` gets each pair of columns, unless p.finish has a shorter
/// way.
template <class K, class Epilogue>
__global__ __launch_bounds__(K::tile.budgeted_threads(), K::tile.sm_blocks()) void linear_kernel(
    const __grid_constant__ Params p, const __grid_constant__ Epilogue epilogue) {
    constexpr int consumer_warps = K::tile.consumers() / 32;
    constexpr bool moves_registers = K::tile.moves_registers();

    const Rings<K> rings(p);
    const int warp = warp_index();
    launch_dependents();
    if (warp == 0) rings.weights.init(consumer_warps, threadIdx.x, 32);
    if (warp == consumer_warps + 1 && elect_one()) prefetch(p.x_map);
    if (warp == 1 && elect_one()) {
        if constexpr (K::clustered) rings.inbox.init(K::tile.depth_groups);
        rings.x.init(consumer_warps << K::is_paired(p));
    }
    if (warp == 2 && K::is_grouped(p)) {
        if (!p.offsets_ready) wait_for_prior_kernels();
        K::expert_tiles(p).fill(p.experts, p.m);
    }
    if constexpr (K::scales_x) {
        // No copy fills those of tokens past the last.
        constexpr int count = K::x_stages * K::x_scale_bytes / 16;
        static_assert(count <= K::tile.threads());
        if (threadIdx.x < count)
            reinterpret_cast<float4*>(shared + K::x_scales_at)[threadIdx.x] = {};
    }
    K::is_paired(p) ? cluster_sync_shared() : __syncthreads();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<K::tile.producer_registers()>();
        if (warp == consumer_warps && elect_one()) Producer<K>(p).load_weights();
        if (warp == consumer_warps + 1 && elect_one()) Producer<K>(p).load_x();
    } else {
        if constexpr (moves_registers) grow_registers<K::tile.consumer_registers()>();
        if constexpr (K::clustered) {
            consume_in_cluster<K>(p, warp / 4, epilogue);
        } else {
            consume_tiles<K>(p, warp / 4, epilogue);
        }
    }
}

}  // namespace tilewright::detail::sm90
