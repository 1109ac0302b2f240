#include "sm90/cost.hpp"

#include <algorithm>

namespace tilewright::detail::sm90 {

double estimate_us(const Problem& problem, const Plan& plan) {
    const Tile& tile = tiles[plan.config.tile];
    const Schedule& s = plan.schedule;
    const int per_sm = ceil_div(s.blocks, problem.sm_count);
    const double steps = (s.sharers ? ceil_div(s.shared_steps(), s.sharers) : 0) +
                         double(ceil_div(s.tiles() - s.shared_tiles, s.blocks)) * s.steps;
    const int warps = tile.groups() * per_sm;
    const double cycles = std::max(tile.tokens / 2.0, 25 + tile.tokens / 4.0 + 12.0 / warps);
    const double compute = per_sm * steps * tile.slabs() * tile.chunks() * 4 * cycles / 1700;
    const double memory = problem.n * problem.k * 0.5625 / 3.0e6;
    const double traffic =
        double(s.tiles()) * s.steps * (tile.x_bytes() + tile.weight_bytes(problem.format)) / 6e6;
    const double sum =
        s.sharers == 0 ? 0
                       : (s.cluster ? 1 : 2.5) + tile.partial_bytes() / (s.cluster ? 60e3 : 30e3);
    return 3 + std::max({compute, memory, traffic}) + 0.1 * std::min(compute, memory) + sum;
}

}  // namespace tilewright::detail::sm90
