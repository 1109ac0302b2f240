#include "slab/problem.hpp"

#include <algorithm>

namespace tilewright::detail::slab {

// A wave of blocks reads the least from memory when its tokens are about this many.
constexpr int band_tokens = 1024;

std::optional<Schedule> make_schedule(const Problem& problem, TileExtents tile, int resident,
                                      Split split, int cluster_size) {
    // Each expert may leave a tile part empty at its end, and a few places at its start.
    const int64_t experts = std::min<int64_t>(problem.experts, problem.m);
    const int64_t token_tiles =
        ceil_div(problem.m + (x_scale_alignment - 1) * experts, tile.tokens) + experts;
    const int64_t row_tiles = ceil_div(problem.n, tile.rows);
    const int64_t count = token_tiles * row_tiles, steps = ceil_div(problem.k, tile.depth);
    const int64_t slots = problem.sm_count * resident;
    if (count > INT32_MAX / 2) return {};

    int64_t shared = 0, sharers = 0, cluster = 0;
    if (split == Split::cluster) {
        cluster = std::min<int64_t>(cluster_size, steps);
        shared = count;
        sharers = count * cluster;
    } else if (split != Split::whole && count % slots != 0) {
        shared = count % slots;
        // The last to finish reads every part, so many parts cost more than they save.
        const int64_t parts = std::min<int64_t>(steps, 2 * max_cluster);
        sharers = split == Split::even ? shared * std::min(parts, slots / shared)
                                       : std::min(slots, shared * parts);
        if (sharers == shared) shared = sharers = 0;
    }
    if (double(shared) * double(steps) * double(sharers) > UINT32_MAX / 2) return {};
    const int64_t blocks = std::max(sharers, std::min(slots, count - shared));
    const int64_t band =
        experts > 0 ? 1 : std::min<int64_t>(token_tiles, band_tokens / tile.tokens);
    return Schedule{int(token_tiles), int(row_tiles), int(steps),   int(blocks),
                    int(shared),      int(sharers),   int(cluster), int(band)};
}

}  // namespace tilewright::detail::slab
