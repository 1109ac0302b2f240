// Split-K and stream-K: adds up the partial sums of CTAs that share a tile, through the workspace
// and in K order, so the result is the same on every run. A thread only ever meets the sums of the
// same thread elsewhere.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/format/codec.hpp"
#include "tilewright/kernels/scheduler/schedule.hpp"

namespace tilewright::detail {

/// Sums of any type travel as the bits of a float4.
template <class Sum>
struct SumVector {
    static constexpr int count = sizeof(float4) / sizeof(Sum);
    Sum sums[count];
};

template <class Sum>
TILEWRIGHT_DEVICE void add_vector(Sum* acc, int vector, const float4& bits) {
    const auto part = bit_cast<SumVector<Sum>>(bits);
#pragma unroll
    for (int i = 0; i < part.count; ++i) acc[part.count * vector + i] += part.sums[i];
}

template <class Sum>
TILEWRIGHT_DEVICE float4 vector_of(const Sum* values, int vector) {
    SumVector<Sum> part;
#pragma unroll
    for (int i = 0; i < part.count; ++i) part.sums[i] = values[part.count * vector + i];
    return bit_cast<float4>(part);
}

/// Each warp leaves its sums in the workspace and counts itself in; the last to come
/// adds them up, so none ever waits for a CTA that may not be running.
///
/// The workspace starts with any contents, so a live counter is `tag + arrivals`, and anything
/// else is first forced to `tag`. The last warp clears it, so no live value outlasts the kernel.
template <int threads, int first_thread = 0>
class StreamKReduce {
public:
    TILEWRIGHT_DEVICE StreamKReduce(const Schedule& schedule, int tile, void* workspace,
                                    int block = blockIdx.x)
        : schedule_(schedule),
          tile_(tile),
          block_(block),
          workspace_(static_cast<char*>(workspace)) {}

    /// Call it before multiplying: nothing waits for these three, which leave a live counter alone.
    TILEWRIGHT_DEVICE void prepare() const {
        if (!leads()) return;
        atomicMin(counter(), tag + Schedule::max_split_k_blocks);
        atomicCAS(counter(), tag + Schedule::max_split_k_blocks, tag);
        atomicMax(counter(), tag);
    }

    /// True in the one warp whose `sums` have become the total. It has registers for `most` vectors
    /// more.
    template <int most = 8, class Sum, int size>
    TILEWRIGHT_DEVICE bool finish(Sum (&acc)[size]) const {
        constexpr int each = SumVector<Sum>::count, vectors = size / each;
        const int first = schedule_.block_of(tile_ * schedule_.steps);
        const int count = schedule_.block_of((tile_ + 1) * schedule_.steps - 1) + 1 - first;
        const auto slot = [&](int part) {
            const uint32_t index = (first + part + tile_) * (vectors * threads) + thread();
            return reinterpret_cast<float4*>(workspace_ +
                                             (schedule_.counter_bytes(threads) + index * 16));
        };
        // The first two parts commute, so their owners can add the others to what they hold.
        const int own = block_ - first;
        const bool keeps = own < 2;
        const Counter others_done = tag + count - 1;

        // Large sums are worth a look at whether they need storing at all.
        if (vectors < 16 || !keeps ||
            !from_leader([&] { return load_acquire(counter()) == others_done; })) {
#pragma unroll
            for (int v = 0; v < vectors; ++v) {
                __stcg(slot(own) + v * threads, vector_of(acc, v));
            }
            if (!from_leader([&] { return increment_ordered(counter()) == others_done; })) {
                return false;
            }
        }
        if (leads()) atomicExch(counter(), 0);

        // Each load is a trip to L2, so small sums fetch several parts at once. Large ones go in
        // batches, or ptxas would start more loads than there are registers for.
        constexpr int batch = most < 8                      ? lesser(vectors, most)
                              : vectors > 20 && vectors % 8 ? vectors / 2
                              : vectors % 8 == 0            ? 8
                                                            : vectors;
        constexpr int together = vectors <= 4 ? 4 / vectors : 1;
        const int parts = count - keeps;
#pragma unroll
        for (int start = 0; start < vectors; start += batch) {
#pragma unroll
            for (int i = each * start; i < each * lesser(start + batch, vectors); ++i) {
                if (!keeps) acc[i] = 0;
            }
#pragma unroll 1
            for (int next = 0; next < parts; next += together) {
#pragma unroll
                for (int i = 0; i < together * batch; ++i) {
                    const int index = next + i / batch, v = start + i % batch;
                    const int part = index + (keeps && index >= own);
                    const bool exists = together == 1 || index < parts;
                    if (v < vectors)
                        add_vector(acc, v, exists ? __ldcg(slot(part) + v * threads) : float4{});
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
                                          uint32_t(tile_ * (threads / 32) + thread() / 32) * 8);
    }
    static TILEWRIGHT_DEVICE uint32_t thread() { return threadIdx.x - first_thread; }
    static TILEWRIGHT_DEVICE bool leads() { return threadIdx.x % 32 == 0; }

    const Schedule& schedule_;
    int tile_, block_;
    char* workspace_;
};

}  // namespace tilewright::detail
