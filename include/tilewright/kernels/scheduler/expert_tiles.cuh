// Numbers the token tiles of a grouped product, in a table that each CTA makes for itself.
#pragma once

#include "tilewright/atom/reduce.cuh"
#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail {

inline constexpr unsigned all_lanes = 0xFFFFFFFF;

/// Combines the values of a warp's lanes up to this one.
template <class Combine>
TILEWRIGHT_DEVICE int warp_scan(int value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int other = __shfl_up_sync(all_lanes, value, distance);
        if (int(threadIdx.x % 32) >= distance) value = combine(value, other);
    }
    return value;
}

/// Tiles start at multiples of `alignment`.
template <int alignment = 1>
class ExpertTiles {
public:
    TILEWRIGHT_DEVICE ExpertTiles(void* table, int experts)
        : table_(static_cast<int2*>(table)), experts_(experts) {}

    /// One warp calls it. Each entry is an expert's first token and first tile.
    TILEWRIGHT_DEVICE void fill(const Experts& experts, int m, uint32_t tokens) const {
        const int lane = threadIdx.x % 32;
        constexpr int run = 5;  // entries for each lane: 128 experts take one trip to memory
        int2 before = {};
        // With the lane in this bound, ptxas would take later loops to be divergent too.
#pragma unroll 1
        for (int done = 0; done <= experts_; done += 32 * run) {
            const int first = done + lane * run;
            int ends[run], tiles[run];
#pragma unroll
            for (int i = 0; i < run; ++i) {
                const int offset = experts.clamped(min(first + i, experts_), m);
                ends[i] = max(offset, i ? ends[i - 1] : before.x);
            }
            const int most = warp_scan(ends[run - 1], [](int a, int b) { return max(a, b); });
            const int previous = __shfl_up_sync(all_lanes, most, 1);
            int begin = lane ? previous : first ? before.x : ends[0], own = 0;
#pragma unroll
            for (int i = 0; i < run; ++i) {
                if (ends[i] > begin) own += ceil_div(uint32_t(ends[i] - aligned(begin)), tokens);
                begin = ends[i] = max(ends[i], begin);
                tiles[i] = own;
            }
            const int total = before.y + warp_scan(own, Plus());
#pragma unroll
            for (int i = 0; i < run; ++i) {
                if (first + i <= experts_) table_[first + i] = {ends[i], total - own + tiles[i]};
            }
            before = {__shfl_sync(all_lanes, most, 31), __shfl_sync(all_lanes, total, 31)};
        }
    }

    TILEWRIGHT_DEVICE int count() const { return table_[experts_].y; }

    TILEWRIGHT_DEVICE int first_token(int expert) const { return table_[expert].x; }

    template <bool by_warp = false>
    TILEWRIGHT_DEVICE Place find(int tile, int tokens) const {
        static_assert(max_experts <= 32 * 32);
        int low = 0;
#pragma unroll
        for (int step = 32; by_warp && step > 0; step /= 32) {
            const int probe = min(low + step * int(threadIdx.x % 32), experts_);
            low += step * (__popc(__ballot_sync(all_lanes, table_[probe].y <= tile)) - 1);
        }
#pragma unroll 1
        for (int high = experts_; !by_warp && high - low > 1;) {
            const int middle = (low + high) / 2;
            (table_[middle].y <= tile ? low : high) = middle;
        }
        const int2 entry = table_[low];
        return {aligned(entry.x) + (tile - entry.y) * tokens, entry.x, table_[low + 1].x,
                uint32_t(low)};
    }

private:
    static TILEWRIGHT_DEVICE int aligned(int token) { return token & -alignment; }

    int2* table_;
    int experts_;
};

}  // namespace tilewright::detail
