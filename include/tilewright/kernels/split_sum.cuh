// Adds up the partial sums of blocks that share a tile, through the workspace and in K order, so
// the result is the same on every run. A thread only ever meets the sums of the same thread
// elsewhere.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/schedule.hpp"

namespace tilewright::detail {

TILEWRIGHT_DEVICE void add_quad(float* sums, int quad, const float4& part) {
    float* to = sums + 4 * quad;
    to[0] += part.x, to[1] += part.y, to[2] += part.z, to[3] += part.w;
}

TILEWRIGHT_DEVICE float4 quad_of(const float* values, int quad) {
    return {values[4 * quad], values[4 * quad + 1], values[4 * quad + 2], values[4 * quad + 3]};
}

/// Each warp leaves its sums in the workspace and counts itself in; the last to come
/// adds them up, so none ever waits for a block that may not be running.
///
/// The workspace starts with any contents, so a live counter is `tag + arrivals`, and anything
/// else is first forced to `tag`. The last warp clears it, so no live value outlasts the kernel.
template <int threads>
class WorkspaceSum {
public:
    TILEWRIGHT_DEVICE WorkspaceSum(const Schedule& schedule, int tile, void* workspace,
                                   int block = blockIdx.x)
        : schedule_(schedule),
          tile_(tile),
          block_(block),
          workspace_(static_cast<char*>(workspace)) {}

    /// Call it before multiplying: nothing waits for these three, which leave a live counter alone.
    TILEWRIGHT_DEVICE void prepare() const {
        if (!leads()) return;
        atomicMin(counter(), tag + Schedule::max_sharers);
        atomicCAS(counter(), tag + Schedule::max_sharers, tag);
        atomicMax(counter(), tag);
    }

    /// True in the one warp whose `sums` have become the total.
    template <int size>
    TILEWRIGHT_DEVICE bool finish(float (&sums)[size]) const {
        constexpr int quads = size / 4;
        const int first = schedule_.sharer_of(tile_ * schedule_.steps);
        const int count = schedule_.sharer_of((tile_ + 1) * schedule_.steps - 1) + 1 - first;
        const auto slot = [&](int part) {
            const uint32_t index = (first + part + tile_) * (quads * threads) + threadIdx.x;
            return reinterpret_cast<float4*>(workspace_ +
                                             (schedule_.counter_bytes(threads) + index * 16));
        };
        // The first two parts commute, so their owners can add the others to what they hold.
        const int own = block_ - first;
        const bool keeps = own < 2;
        const Counter others_done = tag + count - 1;

        // Large sums are worth a look at whether they need storing at all.
        if (quads < 16 || !keeps ||
            !from_leader([&] { return load_acquire(counter()) == others_done; })) {
#pragma unroll
            for (int q = 0; q < quads; ++q) {
                __stcg(slot(own) + q * threads, quad_of(sums, q));
            }
            if (!from_leader([&] { return increment_ordered(counter()) == others_done; })) {
                return false;
            }
        }
        if (leads()) atomicExch(counter(), 0);

        // Each load is a trip to L2, so small sums fetch several parts at once. Large ones go in
        // batches, or ptxas would start more loads than there are registers for.
        constexpr int batch = quads > 20 && quads % 8 ? quads / 2 : quads % 8 == 0 ? 8 : quads;
        constexpr int together = quads <= 4 ? 4 / quads : 1;
        const int parts = count - keeps;
#pragma unroll
        for (int start = 0; start < quads; start += batch) {
#pragma unroll
            for (int i = 4 * start; i < 4 * (start + batch); ++i) {
                if (!keeps) sums[i] = 0;
            }
#pragma unroll 1
            for (int next = 0; next < parts; next += together) {
#pragma unroll
                for (int i = 0; i < together * batch; ++i) {
                    const int index = next + i / batch, q = start + i % batch;
                    const int part = index + (keeps && index >= own);
                    const bool exists = together == 1 || index < parts;
                    add_quad(sums, q, exists ? __ldcg(slot(part) + q * threads) : float4{});
                }
            }
        }
        return true;
    }

private:
    using Counter = unsigned long long;
    /// NaNs with odd payloads, whether read as 16-, 32- or 64-bit floats.
    static constexpr Counter tag = 0x7FF9'FFD3'7FA5'9000;

    /// Lane 0 answers for the warp, ordered after every lane's stores and before their loads.
    template <class Question>
    TILEWRIGHT_DEVICE bool from_leader(Question ask) const {
        __syncwarp();
        const bool answer = leads() && ask();
        __syncwarp();
        return __any_sync(0xFFFFFFFF, answer);
    }

    TILEWRIGHT_DEVICE Counter* counter() const {
        return reinterpret_cast<Counter*>(workspace_ +
                                          uint32_t(tile_ * (threads / 32) + threadIdx.x / 32) * 8);
    }
    static TILEWRIGHT_DEVICE bool leads() { return threadIdx.x % 32 == 0; }

    const Schedule& schedule_;
    int tile_, block_;
    char* workspace_;
};

}  // namespace tilewright::detail
