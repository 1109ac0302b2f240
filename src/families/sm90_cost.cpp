#include "families/sm90_cost.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::detail::sm90 {
namespace {

/// CTAs that run at once. A cluster must lie within one group of 16 or 18 SMs, and some SMs are
/// left over, so larger ones lose a share that is measured on an H100.
int capacity(const Plan& plan) {
    constexpr int of_132[2][9] = {{132, 132, 132, 117, 120, 110, 102, 105, 120},
                                  {264, 264, 264, 237, 248, 235, 234, 224, 240}};
    return std::max(1, of_132[plan.tiling->blocks_per_sm - 1][plan.schedule.cluster] *
                           plan.problem.sm_count / 132 / plan.tiling->cluster_size);
}

double decode_cycles(const Tile& tile, const Costs& costs) {
    if (tile.has_x_as_a()) return costs.x_as_a_cycles * tile.tokens / 128;
    const Order order = tile.order();
    const int bits = code_bits(order.format);
    // Short sums save too little to change which tile is the fastest.
    const double promotion = (tile.types.promotes || order.folds()) * tile.tokens *
                             (order.folds() ? costs.drain_cycles : costs.promote_cycles);
    if (bits == order.operand_bits) return promotion + costs.load_cycles;
    const bool is_quickest = bits == 4 && tile.types.operand == DType::bf16;
    return promotion + (order.folds() ? costs.fold_cycles
                        : is_quickest ? costs.decode_cycles
                                      : costs.widen_cycles);
}

/// Of all tiles, where the weights of so many layers are read.
double mainloop_us(const Plan& plan, const Schedule& s, double layers, const Costs& costs) {
    const Tile tile = tile_of(plan);
    const Order order = tile.order();
    const int resident = plan.tiling->blocks_per_sm, cluster_size = plan.tiling->cluster_size;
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
        (tile.weight_bytes() + tile.x_bytes() * (cluster_size > 1 ? costs.paired_x : 1)) / 1e3;
    const double step_power =
        wgmmas * (tensor_cycles + decodes * costs.decode_power) + costs.kilobyte_power * kilobytes;
    const double power_us = s.steps * step_power * cluster_size / plan.problem.sm_count / 1e3 /
                            (order.operand_bits == 8 ? costs.fp8_power_ghz : costs.power_ghz);
    const double weight_us =
        layers * weight_bytes(plan.problem, order) / costs.bytes_per_us / s.tiles();

    // Some of the tiles, with each block taking that many steps.
    const auto phase_us = [&](double tiles, double block_steps) {
        return soft_max(block_steps * step_us, tiles * power_us, tiles * weight_us);
    };
    const int whole = s.tiles() - s.shared_tiles, rest = whole % s.blocks;
    const int full_waves = whole / s.blocks;
    double us = phase_us(whole - rest, double(full_waves) * s.steps);
    if (rest > 0) us += phase_us(rest, s.steps);
    if (s.split_k_blocks == 0) return us;
    const int waves = ceil_div(s.blocks, capacity(plan));
    return us + phase_us(s.shared_tiles, waves * ceil_div(s.shared_steps(), s.split_k_blocks));
}

/// What the occupancy and the division of work add to the mainloop.
double lost_share(const Plan& plan, const Costs& costs) {
    const bool is_wide = code_bits(tile_of(plan).types.format) >= 8;
    const int cluster = plan.schedule.cluster;
    double share =
        cluster == 0 ? costs.persistent_share : costs.cluster_share * std::max(cluster - 3, 0);
    if (occupancy_of(plan) == Occupancy::half)
        share += is_wide ? costs.wide_half_share : costs.half_share;
    if (occupancy_of(plan) == Occupancy::two) share += is_wide * costs.wide_twos_share;
    const Tile tile = tile_of(plan);
    share += tile.long_stages * costs.long_share + tile.types.sparse * costs.sparse_share;
    if (tile.types.promotes && tile.order().folds() && tile.tokens > 64)
        share += tile.zigzags() ? costs.halves_share : costs.second_share;
    // With experts, the kernel that quantizes x waits for the one before in any case.
    const bool is_crowded = tile_of(plan).groups() * plan.tiling->blocks_per_sm >= 4;
    if (is_crowded && tile_of(plan).order().folds() && plan.problem.experts == 0)
        share += costs.crowded_share;
    return share;
}

/// Until the first stage is multiplied.
double start_us(const Plan& plan, const Costs& costs) {
    const Occupancy occupancy = occupancy_of(plan);
    const int room = capacity(plan), blocks = plan.schedule.blocks;
    const double cold =
        occupancy == Occupancy::half ? 0 : 1 - std::clamp(double(room - blocks) / blocks, 0.0, 1.0);
    const double us =
        costs.start + (occupancy == Occupancy::two) * costs.twos_start +
        (occupancy == Occupancy::paired) * costs.paired_start +
        costs.stage_per_mb * (tile_of(plan).x_bytes() + tile_of(plan).weight_bytes()) / 1e6 +
        costs.extra_wave * (ceil_div(blocks, room) - 1);
    if (!tile_of(plan).order().folds()) return us + cold * costs.cold_start;
    const double taken_places = occupancy != Occupancy::half ? 0 : plan.problem.m > 4 ? 1 : 0.4;
    return us + costs.quantizer + cold * costs.fp8_cold_start + taken_places * costs.half_quantizer;
}

}  // namespace

double estimate_us(const Plan& plan, const Costs& costs) {
    const Tile tile = tile_of(plan);
    Schedule s = plan.schedule;
    double layers = active_experts(plan.problem);
    if (plan.problem.experts > 0) {
        // The last tile of each expert is about half full.
        const double tiles_each =
            std::max(1.0, double(plan.problem.m) / layers / tile.tokens + 0.6);
        s.token_tiles = int(std::ceil(layers * tiles_each));
        // An expert's second tile does not find all the weights in L2.
        layers *= 1 + 0.25 * std::min(tiles_each - 1, 1.0);
    }
    double us = mainloop_us(plan, s, layers, costs) * (1 + lost_share(plan, costs));

    const double sums_mb = tile.partial_bytes() / 1e6;
    if (s.cluster > 1) {
        us += costs.cluster_block * s.cluster + costs.cluster_per_mb * sums_mb;
    } else if (s.cluster == 0 && s.split_k_blocks > 0) {
        if (s.split_k_blocks % s.shared_tiles != 0) us += costs.uneven + costs.uneven_share * us;
        const double parts = double(s.split_k_blocks) / s.shared_tiles;
        us += costs.workspace + parts * (costs.workspace_part + costs.workspace_per_mb * sums_mb);
    }
    const int segments = ceil_div(s.tiles() - s.shared_tiles, s.blocks) + (s.split_k_blocks > 0);
    us += segments * (costs.tile + costs.tile_per_mb * sums_mb / tile.k_slices);
    return us + start_us(plan, costs);
}

}  // namespace tilewright::detail::sm90
