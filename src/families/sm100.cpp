// The family on tcgen05, for sm_100 to sm_110.
#include "base/text.hpp"
#include "families/blackwell.hpp"
#include "families/data_sheet.hpp"
#include "tilewright/atom/mma_rules.hpp"
#include "tilewright/kernels/sm100/tiles.hpp"

namespace tilewright::detail::sm100 {
namespace {

int types_of(const Gemm& gemm) {
    return gemm.gpu.code.has(Feature::tcgen05_mma_mxf4nvf4_block16) ? blackwell::pair_of(gemm) : -1;
}

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    const int rest = control_bytes + expert_table_bytes(problem.experts);
    const Tile tile = make_tile(problem.types, shape);
    if (!tile.fits()) return {};
    const int stages = std::min((problem.shared_bytes - rest) / tile.stage_bytes(), max_stages);
    return {{.layout = layout_words(tile.cluster_size),
             .instruction = tile.atom().ptx().c_str(),
             .types = tile.kernel_pair(),
             .tokens = tile.tokens,
             .rows = tile.rows(),
             .depth = tile.depth,
             .cluster_size = tile.cluster_size,
             .threads = block_threads,
             .stages = stages,
             .shared_bytes = stages * tile.stage_bytes() + rest,
             .reduce_threads = tile.can_split() ? 32 * output_warps : 0}};
}

/// The operands and scales may take longer to leave shared memory than the MMAs do. The next tile
/// hides the stores, and waits only for columns that the two share.
double estimate(const Plan& plan) {
    constexpr double shared_bytes_per_cycle = 128;
    const Tile tile = make_tile(plan.problem.types, plan.tiling->shape);
    const int atoms = tile.depth / tile.pair.atom_depth() * tile.pair.x_terms();
    const double step =
        std::max(tcgen05_cycles(*plan.tiling, atoms), tile.used_bytes() / shared_bytes_per_cycle);
    return estimate_us(plan, {step, 100 + 4.0 * tile.overlap(), tile.x_bytes(), tile.w_bytes()});
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const Tile tile = make_tile(plan.problem.types, plan.tiling->shape);
    // Shares of K belong to certain CTAs, and only the GPU knows how many tiles experts have.
    Plan own = plan;
    Schedule& s = own.schedule;
    const bool steals = s.tiles() > s.blocks && s.split_k_blocks == 0 && gemm.experts.count == 0;
    if (steals) s.blocks = s.tiles();
    Params params{};
    params.description = instruction_descriptor(checked(tile.atom()));
    params.steals = steals;
    blackwell::add_steps(gemm, own, params, steps);
}

}  // namespace

constinit const Family family{.name = "sm100",
                              .find_types = types_of,
                              .shapes = tile_count,
                              .tilings = tilings,
                              .add_steps = add_steps,
                              .notes = blackwell::notes,
                              .estimate_us = estimate,
                              .walks_terms = true};

}  // namespace tilewright::detail::sm100
