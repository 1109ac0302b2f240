// Split-K in a cluster: adds up the partial sums of a tile. Each part sends every other that one's
// share, straight from registers into its shared memory, and adds what it gets in a fixed order.
// A thread only ever meets the sums of the same thread elsewhere.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"

namespace tilewright::detail {

/// `fixed` is right but for its blocks. The threads of a CTA's parts follow each other from 0.
template <ClusterShares fixed>
class ClusterReduce {
public:
    /// `barrier` expects one arrival for each of the CTA's parts. `first_thread` is any thread
    /// of this part, the same for the whole warp.
    TILEWRIGHT_DEVICE ClusterReduce(int blocks, int first_thread, void* inbox, Mbarrier barrier)
        : inbox_(static_cast<float4*>(inbox) + threadIdx.x % threads), barrier_(barrier) {
        const ClusterShares shares{vectors, fixed.granule, threads, local_parts, blocks};
        parts_ = shares.parts();
        share_ = shares.share();
        part_ = cluster_rank() * local_parts + first_thread / threads;
        if (is_spread() && threadIdx.x % threads == 0) {
            barrier.arrive_expecting(max(own().end - own().begin, 0) * (parts_ - 1) * threads * 4);
        }
    }

    TILEWRIGHT_DEVICE ValueRange own() const {
        return {4 * part_ * share_, 4 * min((part_ + 1) * share_, vectors)};
    }

    /// First waits until no thread of the cluster needs its inbox's memory any more.
    TILEWRIGHT_DEVICE void send(const float (&acc)[4 * fixed.vectors]) const {
        if (parts_ == 1) return;
        is_spread() ? cluster_sync_shared() : sync_parts();
#pragma unroll 1
        for (int turn = 1; turn < parts_; ++turn) {
            const int owner = part_ + turn - (part_ + turn < parts_ ? 0 : parts_);
            if (owner * share_ >= vectors) continue;
            const int rank = owner / local_parts, first = slot(owner, turn);
            const uint32_t to = cluster_address(shared_address(inbox_), rank) + 16 * first;
            const Mbarrier signal{cluster_address(barrier_.address, rank)};
#pragma unroll
            for (int v = 0; v < vectors; ++v) {
                if (!is_of(owner, v)) continue;
                if (local_parts == 1 || is_spread()) {
                    store_async(to + 16 * v * threads, vector_of(acc, v), signal);
                } else {
                    inbox_[first + v * threads] = vector_of(acc, v);
                }
            }
        }
        if (!is_spread()) sync_parts();
    }

    /// Makes the `own` values totals. A part that owns any must call it before it exits.
    TILEWRIGHT_DEVICE void receive(float (&acc)[4 * fixed.vectors]) const {
        if (parts_ == 1) return;
        if (is_spread()) barrier_.wait(0);
#pragma unroll 1
        for (int turn = 1; turn < parts_; ++turn) {
            const int first = slot(part_, turn);
#pragma unroll
            for (int v = 0; v < vectors; ++v) {
                add_vector(acc, v, is_of(part_, v) ? inbox_[first + v * threads] : float4{});
            }
        }
    }

private:
    static constexpr int vectors = fixed.vectors, threads = fixed.threads;
    static constexpr int local_parts = fixed.local_parts;

    /// A CTA that is launched alone may not use `store_async`.
    TILEWRIGHT_DEVICE bool is_spread() const { return parts_ > local_parts; }
    static TILEWRIGHT_DEVICE void sync_parts() { sync_threads(1, local_parts * threads); }

    TILEWRIGHT_DEVICE bool is_of(int part, int vector) const {
        return uint32_t(vector - part * share_) < uint32_t(share_);
    }

    /// Where vector 0 would be, of what `owner` gets from the part `turn` places before it.
    TILEWRIGHT_DEVICE int slot(int owner, int turn) const {
        return (owner % local_parts * (parts_ - 1) + turn - 1 - owner) * share_ * threads;
    }

    float4* inbox_;
    Mbarrier barrier_;
    int parts_, share_, part_;
};

}  // namespace tilewright::detail
