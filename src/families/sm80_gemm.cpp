// The family for operands that are not packed, and for INT8 weights beside INT8 x, on any GPU with
// cp.async and mma.sync.
#include "base/text.hpp"
#include "families/data_sheet.hpp"
#include "families/families.hpp"
#include "tilewright/kernels/sm80/gemm_tiles.hpp"

namespace tilewright::detail::sm80_gemm {
namespace {

int types_of(const Gemm& gemm) { return choose_kind(gemm, multiplies_fp8(gemm.gpu.code)); }

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    const Tile tile = make_tile(problem.types, shape);
    const int shared_bytes = stages * tile.stage_bytes() + expert_table_bytes(problem.experts);
    if (!tile.exists() || shared_bytes > problem.shared_bytes) return {};
    return {
        {.layout = join("on ", tile.token_warps, "x", tile.row_warps, " warps"),
         .instruction = at_full_rate(tile.atom(problem.target()), problem.target()).ptx().c_str(),
         .tokens = tile.tokens,
         .rows = tile.rows,
         .depth = tile.depth(),
         .threads = tile.threads(),
         .stages = stages,
         .shared_bytes = shared_bytes,
         .reduce_threads = tile.threads(),
         .sum_bytes = greater(tile.bits() / 8, 4)}};
}

double estimate(const Plan& plan) {
    const Tiling& t = *plan.tiling;
    const Target target = plan.problem.target();
    const MmaAtom atom = at_full_rate(make_tile(plan.problem.types, t.shape).atom(target), target);
    return estimate_us(plan, {atom_cycles(plan, atom), 1500 + t.tokens * t.rows / 8.0,
                              t.tokens * row_bytes, t.rows * row_bytes});
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const DType type = operand_kinds[plan.problem.types].type;
    const int bytes = info(type).bits / 8;
    const Staged x = k_major_side(gemm, gemm.x, type, steps);
    const Staged w = k_major_side(gemm, gemm.w, type, steps);
    const auto rows_of = [&](const Staged& s) {
        return Rows{static_cast<const uint8_t*>(s.codes.data), s.codes.row_stride * bytes,
                    s.batch_bytes, s.tile_scales};
    };
    const Params params{make_params(gemm, plan, x.scales, w.scales, steps), rows_of(x), rows_of(w),
                        int(gemm.k()) * bytes};
    steps.add([=, launch = Launch(gemm, plan)](const Queue& queue) { launch(&params, queue); });
}

std::string notes(const Gemm& gemm, const Plan& plan) {
    const DType type = operand_kinds[plan.problem.types].type;
    return widening_note(gemm, type, !is_k_major(gemm.x, type), !is_k_major(gemm.w, type));
}

}  // namespace

constinit const Family family{"sm80_gemm", types_of, tile_count, tilings,
                              add_steps,   notes,    estimate};

}  // namespace tilewright::detail::sm80_gemm
