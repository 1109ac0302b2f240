// The cards that the planner knows, and a model of a call's time for those that were not timed. Its
// round figures only rank plans.
#pragma once

#include <algorithm>
#include <cmath>

#include "gemm/family.hpp"

namespace tilewright::detail {

/// The card that stands for a compute capability. Others of it get the same rates for each SM.
struct Card {
    int sm_count;
    double clock_mhz;
    double memory_gb_per_s;
    double l2_gb_per_s;  ///< an estimate, as no data sheet has it
    double mma_cycles;   ///< for one warp's m16n8k16 with fp32 sums, on one of four tensor cores

    double memory_bytes_per_us(int sms) const { return 1e3 * memory_gb_per_s * sms / sm_count; }
    double l2_bytes_per_us(int sms) const { return 1e3 * l2_gb_per_s * sms / sm_count; }

    /// An FP8 mma.sync has twice the K. It takes twice the time where ptxas makes it out of two
    /// 16-bit ones. Block-scaled ones have the full rate on every card.
    double cycles_of(const MmaAtom& atom, Target target) const {
        if (atom.scale_block() > 0) return 16;
        if (atom.a == DType::f64) return 2 * atom.m;  // A100's, and much longer on GeForce cards
        return atom.family == MmaFamily::sm89 && emulates_fp8(target) ? 2 * mma_cycles : mma_cycles;
    }
};

inline Card card_of(int sm) {
    switch (sm) {  // clang-format off
        case 75:            return { 40, 1590,  320,  1300, 16};    // T4
        case 80:            return {108, 1400, 1935,  4500,  8};    // A100
        case 86: case 88:   return { 82, 1700,  936,  2500, 32};    // RTX 3090
        case 87:            return { 16, 1300,  205,   600,  8};    // AGX Orin
        case 89:            return {128, 2500, 1008,  5000, 32};    // RTX 4090
        case 100: case 103: return {148, 1750, 8000, 16000,  8};    // B200 and B300
        case 110:           return { 20, 1570,  273,  1200,  8};    // AGX Thor
        case 120:           return {170, 2400, 1792,  7000, 32};    // RTX 5090
        case 121:           return { 48, 2500,  273,  1800, 16};    // GB10
        default:            return {132, 1750, 3300,  5500,  6.5};  // H100 SXM
    }  // clang-format on
}

/// What one CTA of a tile needs.
struct DataSheet {
    double step_cycles;    ///< in its tensor cores, or in its busiest warps
    double tile_cycles;    ///< what a tile adds
    int x_bytes, w_bytes;  ///< that it loads in a step
};

inline double estimate_us(const Plan& plan, DataSheet sheet) {
    constexpr double launch_us = 3, meeting_cycles = 2000;
    constexpr double port_bytes_per_cycle = 64;  // from L2 to one SM
    const Problem& p = plan.problem;
    const Tiling& t = *plan.tiling;
    const Schedule& s = plan.schedule;
    const Card card = card_of(p.sm);

    const double step_bytes = sheet.x_bytes + sheet.w_bytes;
    const double step = std::max(sheet.step_cycles, step_bytes / port_bytes_per_cycle);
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
                meeting_cycles + (parts + 1) * t.partial_bytes() / port_bytes_per_cycle;
    }
    const double busy_us = busy / card.clock_mhz;
    // The weights come from memory once, and everything that any CTA loads goes through L2.
    const double from_memory = std::max(active, 1.0) * s.row_tiles * sheet.w_bytes;
    const double from_l2 = (tiles + s.shared_tiles) * step_bytes;
    const double reading_us = double(s.steps) * t.cluster_size *
                              std::max(from_memory / card.memory_bytes_per_us(p.sm_count),
                                       from_l2 / card.l2_bytes_per_us(p.sm_count));
    return launch_us + std::max(busy_us, reading_us) + 0.25 * std::min(busy_us, reading_us);
}

/// For a tile whose warps issue mma.sync.
inline double atom_cycles(const Plan& plan, const MmaAtom& atom) {
    const Tiling& t = *plan.tiling;
    return double(t.tokens) * t.rows * t.depth / (4 * atom.m * atom.n * atom.k) *
           card_of(plan.problem.sm).cycles_of(atom, plan.problem.target());
}

/// For a step of so many tcgen05 MMAs, each of which takes a cycle for every two tokens.
inline double tcgen05_cycles(const Tiling& t, int atoms) { return atoms * t.tokens / 2.0; }

inline std::string untimed_note(const Gemm& gemm) {
    return gemm.packed && gemm.config.empty() ? ", by a model that no timing has checked" : "";
}

}  // namespace tilewright::detail
