// Hopper's family for operands that are not packed, and for INT8 weights beside INT8 x.
#include "base/text.hpp"
#include "families/families.hpp"
#include "families/sm90_boxes.hpp"
#include "tilewright/kernels/sm90/gemm_tiles.hpp"

namespace tilewright::detail::sm90_gemm {
namespace {

int types_of(const Gemm& gemm) {
    return gemm.gpu.code.has(Feature::wgmma) && gemm.x.element() != DType::f64
               ? choose_kind(gemm, true)
               : -1;
}

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    std::vector<Tiling> all;
    const Tile tile = make_tile(problem.types, shape);
    for (int size = 1; tile.exists() && size <= (problem.experts > 0 ? 1 : tile.groups()); ++size) {
        all.push_back({.layout = join("on ", tile.groups() * size, " warpgroups"),
                       .instruction = tile.atom().ptx().c_str(),
                       .tokens = tile.tokens * size,
                       .rows = tile.rows,
                       .depth = tile.depth(),
                       .cluster_size = size,
                       .threads = tile.threads(),
                       .stages = tile.stages(),
                       .shared_bytes = tile.shared_bytes(),
                       .band_tokens = 2048,
                       .reduce_threads = size == 1 ? tile.groups() * group_threads : 0});
    }
    return all;
}

/// CTAs pair up wherever that wastes nothing. K is split only where half of the SMs would idle.
bool is_promising(const Plan& plan) {
    const TileShape& tile = tile_shapes[plan.tiling->shape];
    if (plan.split != Split::whole)
        return plan.split == Split::even && 2 * plan.schedule.tiles() <= plan.problem.sm_count;
    const bool can_pair = tile.tokens > box_rows && plan.problem.sm_count > 1 &&
                          plan.problem.experts == 0 &&
                          ceil_div(plan.problem.m, tile.tokens) % 2 == 0;
    return can_pair == (plan.tiling->cluster_size > 1);
}

double estimate_us(const Plan& plan) {
    constexpr double cycles_per_us = 1750, launch_us = 2, reduce_cycles = 2500,
                     l2_bytes_per_cycle = 40;
    const auto [tokens, rows] = tile_shapes[plan.tiling->shape];
    const Schedule& s = plan.schedule;
    // A stage's cycles: those of the tensor cores, and a part of those that its loads take.
    const double step = tokens * rows / 32.0 + 0.75 * (tokens + rows);
    const int waves = ceil_div(s.tiles() * plan.tiling->cluster_size, plan.problem.sm_count);
    double cycles = waves * step * s.steps;
    if (const int parts = s.split_k_blocks / s.tiles(); parts > 1) {
        cycles = ceil_div(s.steps, parts) * step + reduce_cycles +
                 (parts + 1) * plan.tiling->partial_bytes() / l2_bytes_per_cycle;
    }
    return launch_us + cycles / cycles_per_us;
}

/// Whether the kernel reads the operand's transpose where it lies.
bool is_mn_major(const Operand& operand, OperandKind kind) {
    Operand other = operand;
    other.codes = transposed(operand.codes);
    return !kind.promotes && info(kind.type).bits == 16 && !is_k_major(operand, kind.type) &&
           is_k_major(other, kind.type);
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const Tile tile = make_tile(plan.problem.types, plan.tiling->shape);
    const OperandKind kind = tile.kind;
    Params params{};
    // An MN-major box is square, so the K-major map of the transpose copies it.
    const auto stage = [&](const Operand& operand, Boxes& boxes, OperandScales& scales) {
        const bool is_mn = is_mn_major(operand, kind);
        Staged s = is_mn ? as_given(operand, steps) : k_major_side(gemm, operand, kind.type, steps);
        boxes = {{}, is_mn ? Major::mn : Major::k, s.batch_bytes != 0, s.tile_scales};
        scales = s.scales;
        // wgmma would truncate, with a bias and twice the error.
        if (kind.type == DType::tf32 && !kind.promotes) s.codes.type = DType::tf32;
        return gpu::Tensor{is_mn ? transposed(s.codes) : s.codes,
                           box_rows,
                           int(swizzle),
                           true,
                           s.batch_bytes ? greater<int64_t>(gemm.batches, gemm.experts.count) : 1,
                           s.batch_bytes};
    };
    gpu::Tensor x = stage(gemm.x, params.x, params.x_scales);
    // See clear_box_ends.
    if (params.x.major == Major::k && plan.tiling->tokens == box_rows)
        x.box_rows = int(lesser<int64_t>(gemm.m(), box_rows));
    params.x_box_rows = x.box_rows;
    const gpu::Tensor w = stage(gemm.w, params.w, params.w_scales);
    static_cast<GemmParams&>(params) =
        make_params(gemm, plan, params.x_scales, params.w_scales, steps);
    params.paired = plan.tiling->cluster_size > 1;

    const auto y = y_boxes(gemm, tile.stores_sums() ? std::optional(tile.atom().c) : std::nullopt);
    params.stores_boxes = y.has_value();
    steps.add([=, launch = Launch(gemm, plan)](const Queue& queue) mutable {
        params.x.map = gpu::make_map(x, queue.device);
        params.w.map = gpu::make_map(w, queue.device);
        if (y) params.y_map = gpu::make_map(*y, queue.device);
        launch(&params, queue);
    });
}

std::string notes(const Gemm& gemm, const Plan& plan) {
    const OperandKind kind = operand_kinds[plan.problem.types];
    const auto widens = [&](const Operand& operand) {
        return !is_k_major(operand, kind.type) && !is_mn_major(operand, kind);
    };
    return widening_note(gemm, kind.type, widens(gemm.x), widens(gemm.w));
}

}  // namespace

constinit const Family family{"sm90_gemm", types_of, tile_count,  tilings,
                              add_steps,   notes,    estimate_us, is_promising};

}  // namespace tilewright::detail::sm90_gemm
