// The family on tcgen05 for weights that are packed in slabs.
#include "base/text.hpp"
#include "families/data_sheet.hpp"
#include "families/dequant.hpp"
#include "tilewright/kernels/sm100/dequant_tiles.hpp"

namespace tilewright::detail::sm100_dequant {
namespace {

/// Up to so many 16-bit tokens, decoding bounds either instruction. The CTAs of mma.sync are
/// smaller, and so start beside those of the call before.
constexpr int mma_sync_tokens = 16;

int types_of(const Gemm& gemm) {
    if (!gemm.gpu.code.has(Feature::tcgen05_mma_f16) || asks_for_mma_sync(gemm)) return -1;
    const int types = types_for(gemm, false);
    const bool is_free = gemm.config.empty() && !gemm.batch_invariant;
    if (types < 0 || operand_table.rows[types].sparse) return -1;
    const bool is_fp8 = operand_table.rows[types].operand == DType::e4m3;
    return is_free && gemm.m() <= mma_sync_tokens && !is_fp8 ? -1 : types;
}

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    const Tile tile = make_tile(problem.types, shape);
    if (!tile.exists()) return {};
    const int rest = tile.weights_at() + expert_table_bytes(problem.experts);
    const int stages =
        std::min((problem.shared_bytes - rest) / tile.weight_bytes(), max_weight_stages);
    return {{.layout = join(sm100::layout_words(tile.cluster_size),
                            " with weights decoded into tensor memory"),
             .instruction = tile.atom().ptx().c_str(),
             .tokens = tile.tokens,
             .rows = tile.rows(),
             .depth = step_depth,
             .cluster_size = tile.cluster_size,
             .threads = block_threads,
             .stages = stages,
             .shared_bytes = stages * tile.weight_bytes() + rest,
             .reduce_threads = tile.can_split() ? tile.writer_groups() * group_threads : 0}};
}

/// A step's decoding takes 220 to 420 instructions on each scheduler, which one warp issues more
/// slowly than two. A lone accumulator holds up the next tile until it is read.
double estimate(const Plan& plan) {
    const Tile tile = make_tile(plan.problem.types, plan.tiling->shape);
    const double decoding =
        (tile.types.decodes() ? 330 : 60) * (tile.decoder_groups() > 1 ? 1.1 : 1.5);
    const double step =
        soft_max(tcgen05_cycles(*plan.tiling, tile.chunks() * chunk_steps), decoding);
    return estimate_us(plan, {step, tile.accumulators() > 1 ? 100.0 : 1000.0, tile.x_bytes(),
                              tile.weight_bytes()});
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const Tiling& t = *plan.tiling;
    QuantizeRows quantizer;
    gpu::Tensor x{{}, t.tokens / t.cluster_size, int(sm100::swizzle), true, 1};
    Params params{make_params(gemm, plan, quantizer, x.matrix, steps),
                  {},
                  t.stages,
                  int(plan.reduce_bytes())};
    steps.add([=, launch = Launch(gemm, plan)](const Queue& queue) mutable {
        params.x_map = gpu::make_map(x, queue.device);
        launch(&params, queue);
    });
}

std::string notes(const Gemm& gemm, const Plan& plan) {
    return untimed_note(gemm) + dequant::notes(gemm, plan);
}

}  // namespace

constinit const Family family{"sm100_dequant", types_of, tile_count, tilings,  add_steps,
                              notes,           estimate, nullptr,    "tcgen05"};

}  // namespace tilewright::detail::sm100_dequant
