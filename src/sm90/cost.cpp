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
    return std::max(1, of_132[plan.config.resident() - 1][plan.schedule.cluster] *
                           problem.sm_count / 132 / plan.config.members());
}

double decode_cycles(const Tile& tile, const Costs& costs) {
    const Order order = tile.order();
    const int bits = code_bits(order.format);
    const double promotion = tile.pairing.promotes ? costs.promote_cycles * tile.tokens : 0;
    if (bits == order.operand_bits) return promotion + costs.load_cycles;
    const bool is_quickest = bits == 4 && tile.pairing.operand == DType::bf16;
    return promotion + (order.folds() ? costs.fold_cycles
                        : is_quickest ? costs.decode_cycles
                                      : costs.widen_cycles);
}

}  // namespace

double estimate_us(const Problem& problem, const Plan& plan, const Costs& costs) {
    const Tile& tile = plan.tile;
    Schedule s = plan.schedule;
    double layers = 1;
    if (problem.experts > 0) {
        // Routing is unknown here, so it is taken to be random: some experts get no token, and
        // the last tile of each other one is about half full.
        layers = problem.experts * -std::expm1(-double(problem.m) / problem.experts);
        const double tiles_each = std::max(1.0, double(problem.m) / layers / tile.tokens + 0.6);
        s.token_tiles = int(std::ceil(layers * tiles_each));
    }
    const int resident = plan.config.resident(), room = capacity(problem, plan);
    const bool fed = tile.order().folds() || tile.pairing.scales_x();
    const int waves = ceil_div(s.blocks, room);
    const double stage_bytes = tile.x_bytes() + tile.weight_bytes();
    const double wgmmas = tile.slabs * tile.chunks() * chunk_steps;
    const double tensor_cycles = tile.tokens / 2.0;
    const double cycles =
        std::max(tensor_cycles, decode_cycles(tile, costs) + tensor_cycles / 2 +
                                    costs.latency_cycles / (tile.groups() * resident));
    const double weight_us = layers * double(ceil_div(problem.n, slab_rows)) *
                             ceil_div(problem.k, tile.order().chunk_depth()) *
                             tile.order().chunk_bytes() / bytes_per_us;

    // Some of the tiles, with each block taking that many steps. An SM with room for two blocks
    // gets two even while others are idle, because those still hold the kernel before.
    const auto phase_us = [&](double tile_count, double block_steps) {
        const double compute =
            block_steps * (resident * wgmmas * cycles / costs.clock_ghz / 1e3 + costs.step);
        const double power = tile_count * s.steps *
                             (wgmmas * tensor_cycles + costs.kilobyte_cycles * stage_bytes / 1e3) *
                             plan.config.members() / problem.sm_count / costs.power_ghz / 1e3;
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
    return us + costs.stage_per_mb * stage_bytes / 1e6 +
           (fed ? costs.feed : costs.cold_start * (1 - early_share)) +
           costs.extra_wave * (waves - 1);
}

}  // namespace tilewright::detail::sm90
