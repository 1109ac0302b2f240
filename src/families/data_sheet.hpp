// A model of a call's time for GPUs that have not been timed. Its round figures only rank plans.
#pragma once

#include <algorithm>
#include <cmath>

#include "gemm/family.hpp"

namespace tilewright::detail {

struct DataSheet {
    double step_cycles;             ///< what the tensor cores need for one step
    double tile_cycles;             ///< what a tile adds
    double memory_bytes_per_cycle;  ///< for each SM
};

inline double estimate_us(const Plan& plan, DataSheet sheet) {
    constexpr double cycles_per_us = 2000, launch_us = 3, meeting_cycles = 2000;
    constexpr double l2_bytes_per_cycle = 40;  // to one SM
    const Problem& p = plan.problem;
    const Tiling& t = *plan.tiling;
    const Schedule& s = plan.schedule;

    const double step_bytes = double(t.shared_bytes) / t.stages;
    const double step = std::max(sheet.step_cycles, step_bytes / l2_bytes_per_cycle);
    // Each expert that has tokens is taken to leave half a tile empty.
    const double active = double(std::min<int64_t>(p.experts, p.m));
    const double tiles = p.experts > 0
                             ? std::max(active, double(p.m) / t.tokens + active / 2) * s.row_tiles
                             : s.tiles() - s.shared_tiles;
    double busy = std::ceil(tiles / s.blocks) * (s.steps * step + sheet.tile_cycles);
    if (s.split_k_blocks > 0) {
        const int parts =
            ceil_div(s.split_k_blocks, s.shared_tiles) + (plan.split == Split::stream);
        busy += ceil_div(s.shared_steps(), s.split_k_blocks) * step + sheet.tile_cycles +
                meeting_cycles + (parts + 1) * t.partial_bytes() / l2_bytes_per_cycle;
    }
    const double w_bytes = std::max(active, 1.0) * s.row_tiles * s.steps * step_bytes *
                           t.cluster_size * t.rows / (t.rows + t.tokens);
    const double reading = w_bytes / (p.sm_count * sheet.memory_bytes_per_cycle);
    return launch_us + (std::max(busy, reading) + 0.25 * std::min(busy, reading)) / cycles_per_us;
}

/// For a tile whose warps issue mma.sync, each taking so many cycles of a whole SM.
inline double atom_cycles(const Tiling& t, const MmaAtom& atom, int cycles) {
    return double(t.tokens) * t.rows * t.depth / (atom.m * atom.n * atom.k) * cycles;
}

}  // namespace tilewright::detail
