// Which CTA multiplies which part of which output tile. The planner and the kernels share it.
//
// A tile takes `steps` pipeline stages along K. The steps of the first `shared_tiles` tiles are
// laid end to end and dealt in equal runs to the first `split_k_blocks` CTAs, which then add up
// their partial sums. That is split-K if no run crosses a tile's end, and otherwise stream-K. Every
// other tile belongs to one CTA.
#pragma once

#include "tilewright/target/config.hpp"

namespace tilewright::detail {

/// Steps [begin, end) of one tile.
struct Segment {
    int tile, begin, end;
};

struct TilePosition {
    int token_tile, row_tile;
};

struct Schedule {
    static constexpr int max_split_k_blocks = 4095;

    int token_tiles, row_tiles;
    int steps;
    int blocks;
    int shared_tiles;
    int split_k_blocks;  ///< at most shared_steps(), and their product fits 32 bits
    int cluster;         ///< CTAs per tile if they add up in shared memory, else 0
    int band;            ///< token tiles that sweep the weights together, and so stay in L2

    TILEWRIGHT_HOST_DEVICE int tiles() const { return token_tiles * row_tiles; }
    TILEWRIGHT_HOST_DEVICE uint32_t shared_steps() const { return shared_tiles * steps; }

    /// The workspace has a counter for each shared tile and warp, then the partial sums. Runs and
    /// tiles both ascend, so block + tile numbers the parts without gaps to speak of.
    TILEWRIGHT_HOST_DEVICE int counter_bytes(int threads) const {
        return round_up(shared_tiles * (threads / 32) * 8, 128);
    }
    int64_t workspace_bytes(int threads, int partial_bytes) const {
        if (cluster > 0 || split_k_blocks == 0) return 0;
        return counter_bytes(threads) + int64_t(split_k_blocks + shared_tiles - 1) * partial_bytes;
    }

    /// Where a CTA's run starts, among the shared steps.
    TILEWRIGHT_HOST_DEVICE int run_begin(int block) const {
        return block * shared_steps() / split_k_blocks;
    }

    /// The CTA whose run holds that shared step.
    TILEWRIGHT_HOST_DEVICE int block_of(int step) const {
        return (uint32_t(step + 1) * split_k_blocks - 1) / shared_steps();
    }

    TILEWRIGHT_HOST_DEVICE TilePosition position(int tile) const {
        if (token_tiles == 1) return {0, tile};
        const int first = tile / (band * row_tiles) * band;
        const int width = token_tiles - first < band ? token_tiles - first : band;
        const int in_band = tile - first * row_tiles;
        return {first + in_band % width, in_band / width};
    }
};

/// Accumulators [begin, end) of a thread.
struct ValueRange {
    int begin, end;
};

/// How a cluster deals out the work of adding up a tile. A part is the threads that multiply one
/// range of K.
struct ClusterShares {
    int vectors;  ///< of four accumulators, in each thread
    int granule;  ///< vectors that stay together
    int threads, local_parts, blocks;

    TILEWRIGHT_CONSTEXPR int parts() const { return local_parts * blocks; }
    TILEWRIGHT_CONSTEXPR int share() const { return round_up(ceil_div(vectors, parts()), granule); }
    /// The shared memory that a CTA receives sums in.
    TILEWRIGHT_CONSTEXPR int inbox_bytes() const {
        return lesser(local_parts, ceil_div(vectors, share())) * (parts() - 1) * share() * threads *
               16;
    }
};

/// One CTA's segments, in order. Shared ones come first, so that their sums overlap other work.
class Segments {
public:
    TILEWRIGHT_HOST_DEVICE Segments(const Schedule& schedule, int block)
        : block_(block),
          next_(block < schedule.split_k_blocks ? ~schedule.run_begin(block)
                                                : schedule.shared_tiles + block) {}

    /// False when there are no more.
    TILEWRIGHT_HOST_DEVICE bool next(const Schedule& schedule, Segment& segment) {
        if (next_ < 0) {
            const int tile = uint32_t(~next_) / uint32_t(schedule.steps),
                      first = tile * schedule.steps;
            const int end = schedule.run_begin(block_ + 1) - first;
            segment = {tile, ~next_ - first, lesser(end, schedule.steps)};
            next_ =
                end > schedule.steps ? ~(first + schedule.steps) : schedule.shared_tiles + block_;
            return true;
        }
        segment = {next_, 0, schedule.steps};
        next_ += schedule.blocks;
        return segment.tile < schedule.tiles();
    }

private:
    int block_;
    /// The complement of a shared step, and then a whole tile: wide tiles have one register for it.
    int next_;
};

}  // namespace tilewright::detail
