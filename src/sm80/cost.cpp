// The planner's model of a call's time. Its overheads are fitted to an H100, and its rates for
// other GPUs come from their data sheets.
#include <algorithm>
#include <cmath>

#include "sm80/plan.hpp"

namespace tilewright::detail::sm80 {
namespace {

/// Of one SM.
struct Rates {
    double clock_mhz;
    double bytes_per_us;  ///< its share of the memory's bandwidth
    double mma_cycles;    ///< for one warp's instruction, on one of four tensor cores
};

Rates rates_of(Target target) {
    switch (target.sm) {  // clang-format off
        case 80:                     return {1400, 16000,  8};
        case 86: case 88:            return {1700, 10000, 32};
        case 87: case 110:           return {1300, 11000,  8};
        case 90: case 100: case 103: return {1750, 25000,  6.5};
        default:                     return {2500,  8000, 32};
    }  // clang-format on
}

// The cycles that a warp's instructions take to issue: in a step, for a slab, and for an MMA.
constexpr double step_cycles = 50, decode_cycles = 77, load_cycles = 10, mma_issue_cycles = 3.4;
// A scheduler also stalls for as long as this many warps more would issue, so few warps do badly.
constexpr double stalled_warps = 1.2;
// In µs.
constexpr double start = 1.5, each_tile = 1.2, workspace = 0.4, each_part = 0.2, parts_per_mb = 13;

double soft_max(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

}  // namespace

double estimate_us(const Problem& problem, Target target, const Plan& plan) {
    const Rates rates = rates_of(target);
    const Tile& tile = plan.tile;
    const Order order = tile.order();
    Schedule s = plan.schedule;
    double layers = 1;
    if (problem.experts > 0) {
        // Routing is taken to be random.
        layers = problem.experts * -std::expm1(-double(problem.m) / problem.experts);
        s.token_tiles =
            int(std::ceil(std::max(layers, double(problem.m) / tile.tokens + 0.6 * layers)));
    }
    const double mmas = tile.group_slabs * chunk_steps * tile.tokens / 8.0;
    const bool decodes = code_bits(order.format) < order.operand_bits;
    const double issue_cycles = step_cycles +
                                tile.group_slabs * (decodes ? decode_cycles : load_cycles) +
                                mmas * mma_issue_cycles;
    const double warps = plan.config.resident * tile.threads() / double(group_threads);
    const double step_us =
        soft_max(warps * mmas * rates.mma_cycles, (warps + stalled_warps) * issue_cycles) /
        rates.clock_mhz;
    const double weight_us = layers * double(ceil_div(problem.n, slab_rows)) *
                             double(ceil_div(problem.k, order.chunk_depth())) *
                             order.chunk_bytes() / (rates.bytes_per_us * problem.sm_count);

    const int waves = ceil_div(s.tiles() - s.shared_tiles, s.blocks);
    double steps = double(waves) * s.steps, us = start + waves * each_tile;
    if (s.sharers > 0) {
        const double parts = double(s.sharers) / s.shared_tiles;
        const int segments = s.sharers % s.shared_tiles == 0 ? 1 : 2;
        steps += ceil_div(s.shared_steps(), s.sharers);
        us += segments * (each_tile + workspace) +
              parts * (each_part + parts_per_mb * tile.partial_bytes() / 1e6);
    }
    return us + soft_max(steps * step_us, weight_us);
}

}  // namespace tilewright::detail::sm80
