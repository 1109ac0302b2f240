// Hopper's linear layer, for every M and format.
//
//   a producer thread -- bulk copies --> deep ring of weights --+
//   a producer thread -- TMA ----------> short ring of x -------+--> 2 to 4 consumer warpgroups
//     -- wgmma --> accumulators --> split-K sum, in the cluster or through the workspace --> y
//   shared memory: barriers, decoder, y's boxes, [stage] x, x's scales, [stage] weights, the
//     cluster's sums, experts
#pragma once

#include "tilewright/kernels/scheduler/cluster_reduce.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"
#include "tilewright/kernels/sm90/boxes.cuh"
#include "tilewright/kernels/sm90/mainloop_fp8.cuh"
#include "tilewright/kernels/sm90/mainloop_swap_ab.cuh"
#include "tilewright/kernels/sm90/producer.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const Params& p, int group)
        : p_(p), group_(group), mainloop_(p, group), segments_(p.schedule, K::worker(p)) {}

    /// The CTA has one tile, or a part of its K.
    template <class Function>
    TILEWRIGHT_DEVICE void run_in_cluster(const Function& function) {
        if (!K::next(p_, segments_, segment_, tile_)) return;
        const ClusterReduce<K::tile.shares(1)> total(p_.schedule.cluster, group_ * group_threads,
                                                     shared + p_.shared.inbox, Rings<K>(p_).inbox);
        Accumulator acc = {};
        const Store early = early_store(total.own());
        if constexpr (acc.count <= 64) spare_uniform_registers();
        if (K::meets_early(p_)) cluster_wait();
        wait_for_prior_kernels();
        multiply(warp_uniform(segment_.end - segment_.begin), acc);
        total.send(acc.registers, K::borrows_inbox(p_));
        if (total.own().begin >= total.own().end) return;
        add_up_and_store(acc, function, early, total.own(),
                         [&] { return total.receive(acc.registers), true; });
    }

    template <class Function>
    TILEWRIGHT_DEVICE void run_persistent(const Function& function) {
        constexpr int consumers = K::tile.consumers();
        // The registers of the widest partial accumulator are free by the time of the split-K sum.
        constexpr int spare_vectors = !is_short || (K::tile.zigzags() && K::tokens == 256) ? 8 : 4;
        while (K::next(p_, segments_, segment_, tile_)) {
            const int steps = warp_uniform(segment_.end - segment_.begin);
            const bool is_split = steps < p_.schedule.steps;
            const StreamKReduce<consumers> total(
                p_.schedule, segment_.tile,
                static_cast<char*>(p_.workspace) + K::cta_rank(p_) * p_.rank_workspace,
                K::worker(p_));
            Accumulator acc = {};
            const Store early = early_store({0, acc.count});
            if constexpr (!is_short) spare_uniform_registers();
            wait_for_prior_kernels();
            if (is_split) total.prepare();
            multiply(steps, acc);
            add_up_and_store(acc, function, early, {0, acc.count}, [&] {
                return !is_split || total.template finish<spare_vectors>(acc.registers);
            });
            // Or ptxas takes the mainloop to be divergent, and keeps it out of the uniform
            // registers.
            __syncwarp();
        }
        K::places(p_).clear_other_rows(threadIdx.x / 32, consumers / 32);
        if constexpr (stores_boxes) tma_store_wait();
    }

private:
    using Mainloop = Either<K::has_x_as_a, MainloopFp8<K>, MainloopSwapAB<K>>;
    using Accumulator = Fragment<float, Mainloop::held>;
    using Store = TileStore<Mainloop::held, K::clustered || K::scales_x, K::tile.finished_values()>;
    static constexpr int rows = K::tile.rows();
    static constexpr bool stores_boxes = K::tile.stores_boxes(),
                          prepares_store = K::tile.prepares_store();
    static constexpr bool loads_early = K::tile.has_spare_registers(),
                          loads_all_early = loads_early && K::tile.prepares_store(),
                          is_short = K::tile.is_short_of_registers();

    /// The warpgroup's part of the tile. What comes from the experts' table would take registers
    /// throughout the mainloop, so a tile that is short of them looks it up again.
    TILEWRIGHT_DEVICE Place find_place() const {
        if (K::clustered || !is_short) return mainloop_.own(tile_);
        return mainloop_.own(
            K::places(p_).template place_of<true>(tile_.token_tile, uint32_t(tile_.row) / rows));
    }

    /// Moves the tile's place to ordinary registers, or the mainloop may have too few uniform ones.
    TILEWRIGHT_DEVICE void spare_uniform_registers() {
        tile_.token = opaque(tile_.token), tile_.row = opaque(tile_.row);
        if (!K::clustered) tile_.end = opaque(tile_.end), tile_.begin = opaque(tile_.begin);
    }

    TILEWRIGHT_DEVICE Store early_store(ValueRange own) const {
        if constexpr (prepares_store) return Store(p_, mainloop_.own(tile_), own).prepared();
        return Store(p_);
    }

    TILEWRIGHT_DEVICE void multiply(int steps, Accumulator& acc) {
        loads_all_early ? scaling_.prefetch_c(p_, mainloop_.own(tile_))
                        : scaling_.prefetch(p_, mainloop_.own(tile_));
        const auto load_early = [&] {
            if constexpr (loads_early) scaling_.load_scales(p_, find_place());
            if constexpr (loads_all_early) scaling_.load_rest(p_, find_place());
        };
        mainloop_.multiply([&] { return find_place(); }, load_early, steps, acc.registers);
    }

    /// `add_up` does any split-K sum, and says whether this warp has the total. Where there are
    /// registers for them, the epilogue's scales and bias arrive meanwhile.
    template <class Function, class AddUp>
    TILEWRIGHT_DEVICE void add_up_and_store(Accumulator& acc, const Function& function,
                                            const Store& early, ValueRange own, AddUp add_up) {
        constexpr bool adds_first = is_short && K::tile.groups() == 2;
        if (adds_first && !add_up()) return;
        const Place place = find_place();
        if constexpr (!loads_early) scaling_.load_scales(p_, place);
        if constexpr (!loads_all_early) scaling_.load_rest(p_, place);
        if constexpr (loads_all_early) scaling_.combine(p_, mainloop_.unit());
        if (!adds_first && !add_up()) return;
        if constexpr (!loads_all_early) scaling_.combine(p_, mainloop_.unit());
        if constexpr (stores_boxes) {
            const uint32_t staging = K::staging_at + threadIdx.x / 32 * warp_staging_bytes;
            if (p_.stores_boxes)
                return store_boxes(p_, acc, scaling_, place, shared_address(shared) + staging);
        }
        (prepares_store ? Store(early) : Store(p_, place, own))(acc, scaling_, function);
    }

    const Params& p_;
    int group_;
    Mainloop mainloop_;
    Segments segments_;
    Segment segment_;
    Place tile_;
    typename Mainloop::Scaling scaling_;
};

template <class K, class Function>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, const Function& function) {
    constexpr int consumer_warps = K::tile.consumers() / 32;
    constexpr bool moves_registers = K::tile.moves_registers();

    const Rings<K> rings(p);
    const int warp = warp_index();
    launch_dependents();
    if (warp == 0) rings.weights.init(consumer_warps, threadIdx.x, 32);
    if (warp == consumer_warps + 1 && elect_one()) prefetch(p.x_map);
    if (warp == 1 && elect_one()) {
        if constexpr (K::clustered) rings.inbox.init(K::tile.k_slices);
        rings.x.init(consumer_warps << K::is_paired(p));
    }
    if (warp == 2 && K::places(p).has_experts()) {
        if (!p.offsets_ready) wait_for_prior_kernels();
        K::places(p).fill();
    }
    if constexpr (K::scales_x) {
        // No copy fills the scales of tokens past the last.
        constexpr int count = K::x_stages * K::x_scale_bytes / 16;
        static_assert(count <= K::tile.threads());
        if (threadIdx.x < count)
            reinterpret_cast<float4*>(shared + K::x_scales_at)[threadIdx.x] = {};
    }
    K::is_paired(p) ? cluster_sync_shared() : __syncthreads();
    if (K::meets_early(p)) cluster_arrive_shared();

    if (warp >= consumer_warps) {
        if constexpr (moves_registers) shrink_registers<K::tile.producer_registers()>();
        if (warp == consumer_warps && elect_one())
            Producer<K>(p).load_weights();
        else if (warp == consumer_warps + 1 && elect_one())
            Producer<K>(p).load_x();
    } else {
        if constexpr (moves_registers) grow_registers<K::tile.consumer_registers()>();
        clear_box_ends<32 * consumer_warps>(shared + K::x_at, K::x_stages * K::chunks, K::box_bytes,
                                            p.x_box_rows * Tile::row_bytes, K::box_bytes);
        if constexpr (K::clustered) {
            Consumer<K>(p, warp / 4).run_in_cluster(function);
        } else {
            Consumer<K>(p, warp / 4).run_persistent(function);
        }
    }
}

}  // namespace tilewright::detail::sm90
