#include "sm90/cost.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::detail::sm90 {
namespace {

constexpr double bytes_per_us = 3.25e6;

/// The largest of three limits, rounded off, since they never overlap perfectly.
double soft_max(double a, double b, double c) {
    return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

/// Blocks that run at once. A cluster must lie within one group of 16 or 18 SMs, and some SMs are
/// left over, so larger ones lose a share that is measured on an H100.
int capacity(const Problem& problem, const Plan& plan) {
    constexpr int of_132[2][9] = {{132, 132, 132, 117, 120, 110, 102, 105, 120},
                                  {264, 264, 264, 237, 248, 235, 234, 224, 240}};
    return std::max(
        1, of_132[plan.config.resident - 1][plan.schedule.cluster] * problem.sm_count / 132);
}

}  // namespace

double estimate_us(const Problem& problem, const Plan& plan, const Costs& costs) {
    const Tile& tile = tiles[plan.config.tile];
    const Schedule& s = plan.schedule;
    const int resident = plan.config.resident, room = capacity(problem, plan);
    const int waves = ceil_div(s.blocks, room);
    const double stage_bytes = tile.x_bytes() + tile.weight_bytes(problem.format);
    const double wgmmas = tile.slabs() * tile.chunks() * chunk_steps;
    const double tensor_cycles = tile.tokens / 2.0;
    const double cycles =
        std::max(tensor_cycles, costs.decode_cycles + tensor_cycles / 2 +
                                    costs.latency_cycles / (tile.groups() * resident));
    const double weight_us = double(ceil_div(problem.n, slab_rows)) *
                             ceil_div(problem.k, chunk_depth) * chunk_bytes(problem.format) /
                             bytes_per_us;

    // Some of the tiles, with each block taking that many steps. An SM with room for two blocks
    // gets two even while others are idle, because those still hold the kernel before.
    const auto phase_us = [&](double tile_count, double block_steps) {
        const double compute =
            block_steps * (resident * wgmmas * cycles / costs.clock_ghz / 1e3 + costs.step);
        const double power = tile_count * s.steps *
                             (wgmmas * tensor_cycles + costs.kilobyte_cycles * stage_bytes / 1e3) /
                             problem.sm_count / costs.power_ghz / 1e3;
        return soft_max(compute, power, weight_us * tile_count / s.tiles());
    };
    const int whole = s.tiles() - s.shared_tiles;
    const int full_waves = whole / s.blocks, rest = whole % s.blocks;
    double us = phase_us(whole - rest, double(full_waves) * s.steps);
    if (rest > 0) us += phase_us(rest, s.steps);
    if (s.sharers > 0)
        us += phase_us(s.shared_tiles, waves * ceil_div(s.shared_steps(), s.sharers));

    const double sums_mb = tile.partial_bytes() / 1e6;
    if (s.cluster * tile.depth_groups > 1) {
        us += costs.cluster_block * s.cluster + costs.cluster_per_mb * sums_mb;
    } else if (s.cluster == 0 && s.sharers > 0) {
        if (s.sharers % s.shared_tiles != 0) us += costs.uneven + costs.uneven_share * us;
        const double parts = double(s.sharers) / s.shared_tiles;
        us += costs.workspace + parts * (costs.workspace_part + costs.workspace_per_mb * sums_mb);
    }
    const int segments = full_waves + (rest > 0) + (s.sharers > 0);
    us += segments * (costs.tile + costs.tile_per_mb * sums_mb / tile.depth_groups);
    const double early_share = std::clamp(double(room - s.blocks) / s.blocks, 0.0, 1.0);
    return us + costs.stage_per_mb * stage_bytes / 1e6 + costs.cold_start * (1 - early_share) +
           costs.extra_wave * (waves - 1);
}

}  // namespace tilewright::detail::sm90
