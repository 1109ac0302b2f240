// Split-K in a cluster: adds up the partial sums of a tile. Each part sends every other that one's
// share, straight from registers into its shared memory, and adds what it gets in a fixed order.
// A thread only ever meets the sums of the same thread elsewhere.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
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
        if constexpr (is_small) {
#pragma unroll
            for (int v = 0; v < vectors; ++v) {
                int owner = 0;
                for (int i = 1; i <= v; ++i) owner += i * share_ <= v;
                routes_[v] = route(owner, owner - part_ + (owner < part_ ? parts_ : 0));

                pin_registers(routes_[v].first), pin_registers(routes_[v].signal);
            }
        }
    }

    TILEWRIGHT_DEVICE ValueRange own() const {
        return {4 * part_ * share_, 4 * min((part_ + 1) * share_, vectors)};
    }

    /// If the inbox `is_borrowed`, first waits until no thread of the cluster needs its memory.
    TILEWRIGHT_DEVICE void send(const float (&acc)[4 * fixed.vectors], bool is_borrowed) const {
        if (parts_ == 1) return;
        if (is_borrowed) is_spread() ? cluster_sync_shared() : sync_parts();
        if constexpr (is_small) {
#pragma unroll
            for (int v = 0; v < vectors; ++v) {
                if (!is_of(part_, v)) put(routes_[v], acc, v, is_spread());
            }
        } else {
#pragma unroll 1
            for (int turn = 1; turn < parts_; ++turn) {
                const int owner = part_ + turn - (part_ + turn < parts_ ? 0 : parts_);
                if (owner * share_ >= vectors) continue;
                const Route to = route(owner, turn);
                const auto put_all = [&](bool is_remote) {
#pragma unroll
                    for (int v = 0; v < vectors; ++v) {
                        if (is_of(owner, v)) put(to, acc, v, is_remote);
                    }
                };
                local_parts == 1 || is_spread() ? put_all(true) : put_all(false);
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
    /// A call with few tokens is short, so each vector's way is worked out before the mainloop.
    static constexpr bool is_small = vectors <= 4;

    /// Cluster addresses: where vector 0 would go in an owner's inbox, and of that one's barrier.
    struct Route {
        uint32_t first, signal;
    };
    TILEWRIGHT_DEVICE Route route(int owner, int turn) const {
        const int rank = owner / local_parts;
        return {cluster_address(shared_address(inbox_), rank) + 16 * slot(owner, turn),
                cluster_address(barrier_.address, rank)};
    }
    static TILEWRIGHT_DEVICE void put(Route to, const float (&acc)[4 * vectors], int v,
                                      bool is_remote) {
        const uint32_t address = to.first + 16 * v * threads;
        if (is_remote) return store_async(address, vector_of(acc, v), {to.signal});
        *const_cast<float4*>(shared_pointer<float4>(address)) = vector_of(acc, v);
    }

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
    Route routes_[is_small ? vectors : 1];
};

}  // namespace tilewright::detail
