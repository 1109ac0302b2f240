// The family for packed weights on mma.sync. Its model's overheads are fitted to an H100, and its
// rates for other GPUs come from their data sheets.
#include "base/text.hpp"
#include "families/data_sheet.hpp"
#include "families/dequant.hpp"
#include "tilewright/kernels/sm80/dequant_tiles.hpp"

namespace tilewright::detail::sm80 {
namespace {

int types_of(const Gemm& gemm) { return types_for(gemm, false); }

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    std::vector<Tiling> all;
    const Tile tile = make_tile(problem.types, shape);
    const int bytes = tile.shared_bytes(problem.experts), warps = tile.threads() / 32;
    const int fit =
        (problem.shared_bytes + reserved_shared_bytes) / (bytes + reserved_shared_bytes);
    for (int count = 1; tile.exists() && count <= std::min(tile.blocks_per_sm, fit); ++count) {
        all.push_back({.name = join("mma-", tile.tokens, "x", tile.rows(), "w", warps, "k",
                                    tile.k_slices, "-b", count),
                       .layout = join("on ", warps, " warps with cp.async"),
                       .instruction = at_full_rate(tile.atom(), problem.target()).ptx().c_str(),
                       .tokens = tile.tokens,
                       .rows = tile.rows(),
                       .depth = tile.depth(),
                       .blocks_per_sm = count,
                       .threads = tile.threads(),
                       .stages = tile.stages(),
                       .shared_bytes = bytes,
                       .reduce_threads = tile.slice_threads(),
                       .is_batch_invariant = tile.k_slices == 1});
    }
    return all;
}

// The cycles that a warp's instructions take to issue: in a step, for a slab, and for an MMA.
constexpr double step_cycles = 50, decode_cycles = 77, load_cycles = 10, mma_issue_cycles = 3.4;
// What an FP8 MMA adds where it is emulated: 12 conversions, and a second MMA.
constexpr double emulation_cycles = 12 + mma_issue_cycles;
// A scheduler also stalls for as long as this many warps more would issue, so few warps do badly.
constexpr double stalled_warps = 1.2;
// In µs.
constexpr double start = 1.5, each_tile = 1.2, workspace = 0.4, each_part = 0.2, parts_per_mb = 13;

double estimate_us(const Plan& plan) {
    const Problem& problem = plan.problem;
    const Card card = card_of(problem.sm);
    const Target target = problem.target();
    const Tile tile = make_tile(problem.types, plan.tiling->shape);
    const Order order = tile.order();
    Schedule s = plan.schedule;
    const double layers = active_experts(problem);
    if (problem.experts > 0) {
        s.token_tiles =
            int(std::ceil(std::max(layers, double(problem.m) / tile.tokens + 0.6 * layers)));
    }
    const double mmas = tile.group_slabs * (chunk_steps >> order.sparse) * tile.tokens / 8.0;
    const bool decodes = code_bits(order.format) < order.operand_bits;
    const double issue_cycles =
        step_cycles + tile.group_slabs * (decodes ? decode_cycles : load_cycles) +
        mmas * (mma_issue_cycles +
                (order.operand_bits == 8 && emulates_fp8(target) ? emulation_cycles : 0));
    const double warps = plan.tiling->blocks_per_sm * tile.threads() / double(group_threads);
    const double mma_cycles = card.cycles_of(at_full_rate(tile.atom(), target), target);
    const double step_us =
        std::max(soft_max(warps * mmas * mma_cycles, (warps + stalled_warps) * issue_cycles) /
                     card.clock_mhz,
                 double(s.blocks) * tile.stage_bytes() / card.l2_bytes_per_us(problem.sm_count));
    const double weight_us =
        layers * weight_bytes(problem, order) / card.memory_bytes_per_us(problem.sm_count);

    const int waves = ceil_div(s.tiles() - s.shared_tiles, s.blocks);
    double steps = double(waves) * s.steps, us = start + waves * each_tile;
    if (s.split_k_blocks > 0) {
        const double parts = double(s.split_k_blocks) / s.shared_tiles;
        const int segments = s.split_k_blocks % s.shared_tiles == 0 ? 1 : 2;
        steps += ceil_div(s.shared_steps(), s.split_k_blocks);
        us += segments * (each_tile + workspace) +
              parts * (each_part + parts_per_mb * tile.partial_bytes() / 1e6);
    }
    return us + soft_max(steps * step_us, weight_us);
}

/// With PDL, a call's CTAs take whichever places the one before it leaves. They would then crowd
/// onto some SMs, so a launch asks for shared memory that keeps the others out. Where every SM has
/// room for the next call's CTAs beside its own, they spread evenly and start to load early.
int claimed_shared_bytes(const Plan& plan) {
    const Tiling& t = *plan.tiling;
    if (!plan.problem.target().has(Feature::griddepcontrol)) return t.shared_bytes;
    const int all = plan.problem.shared_bytes + reserved_shared_bytes, twice = 2 * t.blocks_per_sm;
    const bool leaves_half = twice <= make_tile(plan.problem.types, t.shape).blocks_per_sm &&
                             plan.schedule.blocks == t.blocks_per_sm * plan.problem.sm_count &&
                             twice * (t.shared_bytes + reserved_shared_bytes) <= all;
    // With the system's bytes, one CTA more does not fit.
    return std::max(t.shared_bytes, all / ((leaves_half ? twice : t.blocks_per_sm) + 1));
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    QuantizeRows quantizer;
    ConstMatrixView x;
    const DequantParams common = make_params(gemm, plan, quantizer, x, steps);
    const int bytes = info(x.type).bits / 8;
    const Params params{common,
                        {static_cast<const uint8_t*>(x.data),
                         x.rows == 1 ? 0 : x.row_stride * bytes, common.x_terms.pitch * bytes},
                        int(x.cols) / common.x_terms.count * bytes};
    Launch launch(gemm, plan);
    launch.shape.shared_bytes = claimed_shared_bytes(plan);
    steps.add([=](const Queue& queue) { launch(&params, queue); });
}

}  // namespace

constinit const Family family{"sm80",         types_of,    tile_count, tilings,   add_steps,
                              dequant::notes, estimate_us, nullptr,    "mma_sync"};

}  // namespace tilewright::detail::sm80
