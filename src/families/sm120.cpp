// The family on block-scaled mma.sync, for sm_120 and sm_121.
#include "base/text.hpp"
#include "families/blackwell.hpp"
#include "families/data_sheet.hpp"
#include "tilewright/kernels/sm120/tiles.hpp"

namespace tilewright::detail::sm120 {
namespace {

int types_of(const Gemm& gemm) {
    return gemm.gpu.code.has(Feature::mma_mxf4nvf4_4x_ue4m3) ? blackwell::pair_of(gemm) : -1;
}

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    const int rest = barrier_bytes + expert_table_bytes(problem.experts);
    const Tile tile = make_tile(problem.types, shape);
    const int stages = std::min((problem.shared_bytes - rest) / tile.stage_bytes(), max_stages);
    return {{.layout = join("on ", tile.token_warps, "x", tile.row_warps, " warps"),
             .instruction = tile.atom().ptx().c_str(),
             .types = find_pair(tile.pair.as_multiplied().x, tile.pair.w, problem.target()),
             .tokens = tile.tokens,
             .rows = tile_rows,
             .depth = tile.depth,
             .threads = tile.threads(),
             .stages = stages,
             .shared_bytes = stages * tile.stage_bytes() + rest,
             .reduce_threads = 32 * tile.consumer_warps()}};
}

double estimate(const Plan& plan) {
    const Tiling& t = *plan.tiling;
    const Tile tile = make_tile(plan.problem.types, t.shape);
    return estimate_us(plan, {tile.pair.x_terms() * atom_cycles(plan, tile.atom()),
                              400 + t.tokens * t.rows / 8.0, tile.x_bytes(), tile.w_bytes()});
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    blackwell::add_steps(gemm, plan, {}, steps);
}

}  // namespace

constinit const Family family{"sm120",   types_of,         tile_count, tilings,
                              add_steps, blackwell::notes, estimate};

}  // namespace tilewright::detail::sm120
