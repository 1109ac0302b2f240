// Numbers the token tiles of a grouped product, in a table that each block makes for itself.
#pragma once

#include "tilewright/kernels/experts.hpp"

namespace tilewright::detail {

/// A tile's tokens are [first, first + the tile's size), of which [begin, end) are its own.
struct TokenRange {
    int first, begin, end;
    int expert;
};

/// Tiles have `tokens` tokens and start at multiples of `alignment`.
template <int tokens, int alignment>
class ExpertTiles {
public:
    TILEWRIGHT_DEVICE ExpertTiles(void* table, int experts)
        : table_(static_cast<int2*>(table)), experts_(experts) {}

    /// One warp calls it. Each entry is an expert's first token and first tile.
    TILEWRIGHT_DEVICE void fill(const Experts& experts, int m) const {
        const int lane = threadIdx.x % 32;
        int2 before = {experts.clamped(0, m), 0};
        if (lane == 0) table_[0] = before;
#pragma unroll 1
        for (int first = 1; first <= experts_; first += 32) {
            const int offset = first + lane <= experts_ ? experts.clamped(first + lane, m) : 0;
            const int end = scan(max(offset, before.x), [](int a, int b) { return max(a, b); });
            const int previous = __shfl_up_sync(all, end, 1), begin = lane ? previous : before.x;
            const int own = end > begin ? ceil_div(end - aligned(begin), tokens) : 0;
            const int tiles = before.y + scan(own, [](int a, int b) { return a + b; });
            if (first + lane <= experts_) table_[first + lane] = {end, tiles};
            before = {__shfl_sync(all, end, 31), __shfl_sync(all, tiles, 31)};
        }
    }

    TILEWRIGHT_DEVICE int count() const { return table_[experts_].y; }
    TILEWRIGHT_DEVICE int first_token() const { return table_[0].x; }
    TILEWRIGHT_DEVICE int end_token() const { return table_[experts_].x; }

    TILEWRIGHT_DEVICE TokenRange find(int tile) const {
        int low = 0;
#pragma unroll 1
        for (int high = experts_; high - low > 1;) {
            const int middle = (low + high) / 2;
            (table_[middle].y <= tile ? low : high) = middle;
        }
        const int2 entry = table_[low];
        return {aligned(entry.x) + (tile - entry.y) * tokens, entry.x, table_[low + 1].x, low};
    }

private:
    static constexpr unsigned all = 0xFFFFFFFF;

    static TILEWRIGHT_DEVICE int aligned(int token) { return token & -alignment; }

    template <class Combine>
    static TILEWRIGHT_DEVICE int scan(int value, Combine combine) {
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const int other = __shfl_up_sync(all, value, distance);
            if (int(threadIdx.x % 32) >= distance) value = combine(value, other);
        }
        return value;
    }

    int2* table_;
    int experts_;
};

}  // namespace tilewright::detail
