// Numbers the token tiles of a grouped product, in a table that each block makes for itself.
#pragma once

#include "tilewright/kernels/elementwise.hpp"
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
            const int most = scan(ends[run - 1], [](int a, int b) { return max(a, b); });
            const int previous = __shfl_up_sync(all, most, 1);
            int begin = lane ? previous : first ? before.x : ends[0], own = 0;
#pragma unroll
            for (int i = 0; i < run; ++i) {
                if (ends[i] > begin) own += ceil_div(uint32_t(ends[i] - aligned(begin)), tokens);
                begin = ends[i] = max(ends[i], begin);
                tiles[i] = own;
            }
            const int total = before.y + scan(own, [](int a, int b) { return a + b; });
#pragma unroll
            for (int i = 0; i < run; ++i) {
                if (first + i <= experts_) table_[first + i] = {ends[i], total - own + tiles[i]};
            }
            before = {__shfl_sync(all, most, 31), __shfl_sync(all, total, 31)};
        }
    }

    TILEWRIGHT_DEVICE int count() const { return table_[experts_].y; }

    /// Zeros the rows of y that no expert has. Every block calls it with its warps 0 to `warps`.
    TILEWRIGHT_DEVICE void clear_other_rows(const MatrixView& y, int m, int warp, int warps) const {
        const uint32_t begin = table_[0].x, taken = table_[experts_].x - begin;
        for (uint32_t i = blockIdx.x * warps + warp; i < m - taken; i += gridDim.x * warps) {
#pragma unroll 1
            for (uint32_t col = threadIdx.x % 32; col < y.cols; col += 32)
                store_float(y, i < begin ? i : i + taken, col, 0);
        }
    }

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
