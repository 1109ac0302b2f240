#include "sm90/cost.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::detail::sm90 {
namespace {

/// The largest of three limits, rounded off, since they never overlap perfectly.
double soft_max(double a, double b, double c) {
    return std::cbrt(a * a * a + b * b * b + c * c * c);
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
    if (tile.upright()) return costs.upright_cycles;
    const Order order = tile.order();
    const int bits = code_bits(order.format);
    const double promotion = tile.pairing.promotes * tile.tokens *
                             (order.folds() ? costs.drain_cycles : costs.promote_cycles);
    if (bits == order.operand_bits) return promotion + costs.load_cycles;
    const bool is_quickest = bits == 4 && tile.pairing.operand == DType::bf16;
    return promotion + (order.folds() ? costs.fold_cycles
                        : is_quickest ? costs.decode_cycles
                                      : costs.widen_cycles);
}

/// Of all tiles, where the weights of so many layers are read.
double mainloop_us(const Problem& problem, const Plan& plan, const Schedule& s, double layers,
                   const Costs& costs) {
    const Tile& tile = plan.tile;
    const Order order = tile.order();
    const int resident = plan.config.resident(), members = plan.config.members();
    const double wgmmas = tile.slabs * tile.chunks() * chunk_steps;
    const double tensor_cycles = tile.tokens / 2.0;
    const double cycles =
        std::max(tensor_cycles, decode_cycles(tile, costs) + tensor_cycles / 2 +
                                    costs.latency_cycles / (tile.groups() * resident));
    // An SM with room for two blocks gets two even while others are idle, because those still hold
    // the kernel before.
    const double step_us = resident * wgmmas * cycles / costs.clock_ghz / 1e3 + costs.step;

    const bool decodes = code_bits(order.format) != order.operand_bits;
    const double kilobytes =
        (tile.weight_bytes() + tile.x_bytes() * (members > 1 ? costs.paired_x : 1)) / 1e3;
    const double step_power =
        wgmmas * (tensor_cycles + decodes * costs.decode_power) + costs.kilobyte_power * kilobytes;
    const double power_us = s.steps * step_power * members / problem.sm_count / 1e3 /
                            (order.operand_bits == 8 ? costs.fp8_power_ghz : costs.power_ghz);
    const double weight_us = layers * double(ceil_div(problem.n, slab_rows)) *
                             ceil_div(problem.k, order.chunk_depth()) * order.chunk_bytes() /
                             costs.bytes_per_us / s.tiles();

    // Some of the tiles, with each block taking that many steps.
    const auto phase_us = [&](double tiles, double block_steps) {
        return soft_max(block_steps * step_us, tiles * power_us, tiles * weight_us);
    };
    const int whole = s.tiles() - s.shared_tiles, rest = whole % s.blocks;
    const int full_waves = whole / s.blocks;
    double us = phase_us(whole - rest, double(full_waves) * s.steps);
    if (rest > 0) us += phase_us(rest, s.steps);
    if (s.sharers == 0) return us;
    const int waves = ceil_div(s.blocks, capacity(problem, plan));
    return us + phase_us(s.shared_tiles, waves * ceil_div(s.shared_steps(), s.sharers));
}

/// What the seating and the division of work add to the mainloop.
double lost_share(const Problem& problem, const Plan& plan, const Costs& costs) {
    const bool is_wide = code_bits(plan.tile.pairing.format) >= 8;
    const int cluster = plan.schedule.cluster;
    double share =
        cluster == 0 ? costs.persistent_share : costs.cluster_share * std::max(cluster - 3, 0);
    if (plan.config.seating == Seating::half)
        share += is_wide ? costs.wide_half_share : costs.half_share;
    if (plan.config.seating == Seating::twos) share += is_wide * costs.wide_twos_share;
    const Tile& tile = plan.tile;
    if (tile.long_stages) share += costs.long_share;
    if (tile.pairing.promotes && tile.order().folds() && tile.tokens > 64)
        share += tile.zigzags() ? costs.halves_share : costs.second_share;
    // With experts, the kernel that quantizes x waits for the one before in any case.
    const bool is_crowded = plan.tile.groups() * plan.config.resident() >= 4;
    if (is_crowded && plan.tile.order().folds() && problem.experts == 0)
        share += costs.crowded_share;
    return share;
}

/// Until the first stage is multiplied.
double start_us(const Problem& problem, const Plan& plan, const Costs& costs) {
    const Seating seating = plan.config.seating;
    const int room = capacity(problem, plan), blocks = plan.schedule.blocks;
    const double cold =
        seating == Seating::half ? 0 : 1 - std::clamp(double(room - blocks) / blocks, 0.0, 1.0);
    const double us = costs.start + (seating == Seating::twos) * costs.twos_start +
                      (seating == Seating::paired) * costs.paired_start +
                      costs.stage_per_mb * (plan.tile.x_bytes() + plan.tile.weight_bytes()) / 1e6 +
                      costs.extra_wave * (ceil_div(blocks, room) - 1);
    if (!plan.tile.order().folds()) return us + cold * costs.cold_start;
    const double taken_seats = seating != Seating::half ? 0 : problem.m > 4 ? 1 : 0.4;
    return us + costs.feed + cold * costs.fed_cold_start + taken_seats * costs.half_feed;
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
        // An expert's second tile does not find all the weights in L2.
        layers *= 1 + 0.25 * std::min(tiles_each - 1, 1.0);
    }
    double us =
        mainloop_us(problem, plan, s, layers, costs) * (1 + lost_share(problem, plan, costs));

    const double sums_mb = tile.partial_bytes() / 1e6;
    if (s.cluster > 1) {
        us += costs.cluster_block * s.cluster + costs.cluster_per_mb * sums_mb;
    } else if (s.cluster == 0 && s.sharers > 0) {
        if (s.sharers % s.shared_tiles != 0) us += costs.uneven + costs.uneven_share * us;
        const double parts = double(s.sharers) / s.shared_tiles;
        us += costs.workspace + parts * (costs.workspace_part + costs.workspace_per_mb * sums_mb);
    }
    const int segments = ceil_div(s.tiles() - s.shared_tiles, s.blocks) + (s.sharers > 0);
    us += segments * (costs.tile + costs.tile_per_mb * sums_mb / tile.depth_groups);
    return us + start_us(problem, plan, costs);
}

}  // namespace tilewright::detail::sm90
