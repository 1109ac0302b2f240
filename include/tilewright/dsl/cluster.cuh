// Rings that span the blocks of a cluster, and tcgen05 on one block or a pair.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/pipeline/shared_plan.cuh"
#include "tilewright/pipeline/tile_mma.cuh"

namespace tilewright::dsl {

/// A TileRing whose tiles with a bit in `common` are the same in all `blocks` of the cluster. The
/// blocks take turns to multicast those, so a stage is free once every block's warps release it.
template <int depth, int consumers, int blocks, int common, class... Tiles>
struct MulticastRing : TileRing<depth, consumers / 32 * blocks, Tiles...> {
    using Ring = TileRing<depth, consumers / 32 * blocks, Tiles...>;
    TILEWRIGHT_DEVICE MulticastRing(uint32_t base, uint32_t barriers) : Ring(base, barriers) {}

    template <class... Places>
    TILEWRIGHT_DEVICE void fill(const Places&... from) {
        load(detail::indices<sizeof...(Tiles)>(), from...);
        this->ring_.advance(this->filled_);
    }

    TILEWRIGHT_DEVICE void release() {
        const Mbarrier empty = this->release_barrier();
        __syncwarp();
        if (threadIdx.x % 32 < blocks) detail::arrive_at<clusters>(empty, threadIdx.x % 32);
    }

private:
    static constexpr Feature clusters = detail::on_use<Ring, Feature::clusters>;

    template <int... index, class... Places>
    TILEWRIGHT_DEVICE void load(detail::Indices<index...>, const Places&... from) {
        const RingCursor cursor = this->filled_;
        const Mbarrier full = this->ring_.acquire(cursor, (Tiles::bytes + ...));
        (load<(common >> index & 1)>(Tiles{this->address(cursor, index)}, from, full), ...);
    }

    template <bool is_common, class Tile, class Place>
    TILEWRIGHT_DEVICE void load(Tile to, const Place& from, Mbarrier full) {
        if constexpr (!is_common) {
            tma_load(to, from, full);
        } else if (this->filled_.stage % blocks == cluster_rank<clusters>()) {
            detail::copy_boxes<detail::BoxCopy::multicast>(to, from, full, (1 << blocks) - 1);
        }
    }
};

/// A TileRing for an MMA by a pair. Each block fills its own, and the even one waits for both.
template <int depth, class... Tiles>
struct PairRing : TileRing<depth, 1, Tiles...> {
    using Ring = TileRing<depth, 1, Tiles...>;
    TILEWRIGHT_DEVICE PairRing(uint32_t base, uint32_t barriers) : Ring(base, barriers) {}

    template <class... Places>
    TILEWRIGHT_DEVICE void fill(const Places&... from) {
        constexpr Feature clusters = detail::on_use<Ring, Feature::clusters>;
        const RingCursor cursor = this->filled_;
        const int rank = cluster_rank<clusters>();
        const Mbarrier own = this->ring_.full(cursor.stage);
        const Mbarrier full{cluster_address<clusters>(own.address, rank & ~1)};
        this->ring_.wait_free(cursor);
        if (rank % 2 == 0) own.arrive_expecting<clusters>(2 * (Tiles::bytes + ...));
        int index = 0;
        (detail::copy_boxes<detail::BoxCopy::pair_load>(Tiles{this->address(cursor, index++)}, from,
                                                        full),
         ...);
        this->ring_.advance(this->filled_);
        is_producer_ = true;
    }

    /// A block may not exit while the other's commits are on their way to it.
    TILEWRIGHT_DEVICE void drain() const {
        if (is_producer_) this->ring_.drain(this->filled_);
    }

private:
    bool is_producer_ = false;
};

/// Arrives on the barrier, in both blocks of a pair, when this thread's MMAs have finished.
template <int cta_group>
TILEWRIGHT_DEVICE void commit(Mbarrier done) {
    if constexpr (cta_group == 1) {
        TensorMemory<cta_group>::commit(done);
    } else {
        constexpr Feature clusters = detail::on_use<TensorMemory<cta_group>, Feature::clusters>;
        TensorMemory<cta_group>::commit(done, 3 << (cluster_rank<clusters>() & ~1));
    }
}

/// A part of a SharedPlan that owns tensor memory. All threads call both functions.
template <int columns, int cta_group>
struct TensorColumns {
    using Memory = TensorMemory<cta_group>;
    static constexpr int bytes = 4;
    uint32_t slot;

    TILEWRIGHT_DEVICE uint32_t allocate() const {
        sync();
        if (warp_index() == 0) Memory::template allocate<columns>(slot), Memory::relinquish();
        sync();
        return *detail::shared_pointer<uint32_t>(slot);
    }

    TILEWRIGHT_DEVICE void free(uint32_t address) const {
        sync();
        if (warp_index() == 0) Memory::template free<columns>(address);
    }

private:
    static TILEWRIGHT_DEVICE void sync() {
        __syncwarp();
        Memory::fence_before_sync();
        cta_group == 2 ? cluster_sync<detail::on_use<Memory, Feature::clusters>>()
                       : __syncthreads();
        Memory::fence_after_sync();
    }
};

/// One thread of the even block starts a pair's MMA. Each block has half the rows of A and of B,
/// and its accumulator is that of one block's atom with the same N.
template <class Mma, class Half, class A, class B>
TILEWRIGHT_DEVICE void pair_mma(TensorAccumulator<Half> d, A a, B b, bool accumulate) {
    const auto a_first = matrix_descriptor<A::layout>(a.address);
    const auto b_first = matrix_descriptor<B::layout>(b.address);
    TensorMemory<Mma::atom.cta_group>::fence_after_sync();
    constexpr int step = Mma::atom.k;
#pragma unroll
    for (int k = 0; k < A::columns; k += step) {
        tcgen05_mma<Mma::atom>(d.address, advance_descriptor<A::layout>(a_first, 0, k),
                               advance_descriptor<B::layout>(b_first, 0, k), accumulate || k > 0);
    }
}

}  // namespace tilewright::dsl
