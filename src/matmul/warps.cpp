// Plans `matmul` for the kernels that need only cp.async and mma.sync.
#include <algorithm>

#include "matmul/backends.hpp"
#include "matmul/operands.hpp"
#include "native/families.hpp"
#include "native/launch.hpp"
#include "text.hpp"

namespace tilewright::detail {

/// A kind's number is that of its first tile.
std::vector<native::Tiling> sm80_matmul::tilings(int kind) {
    constexpr int cycles_per_atom = 3;  // of a whole SM: 2 on an A100, and 4 or more on others
    std::vector<native::Tiling> all;
    for (int index = kind; index < tile_count && tiles[index].kind == tiles[kind].kind; ++index) {
        const Tile& tile = tiles[index];
        const MmaAtom atom = tile.atom();
        const int atoms = tile.tokens / atom.m * (tile.rows / atom.n) * (tile.depth() / atom.k);
        all.push_back({.id = index,
                       .name = join(tile.tokens, "x", tile.rows, "x", tile.depth()),
                       .layout = join("on ", tile.token_warps, "x", tile.row_warps, " warps"),
                       .instruction = atom.ptx().c_str(),
                       .tokens = tile.tokens,
                       .rows = tile.rows,
                       .depth = tile.depth(),
                       .team = 1,
                       .stages = stages,
                       .shared_bytes = stages * tile.stage_bytes(),
                       .boxes = {},
                       .sum_threads = tile.threads(),
                       .step_cycles = double(atoms * cycles_per_atom),
                       .tile_cycles = 1500 + tile.tokens * tile.rows / 8.0});
    }
    return all;
}

MatmulPath matmul_on_warps(const Product& product, Scratch& scratch, const Queue& queue,
                           gpu::Facts facts) {
    using namespace sm80_matmul;
    const OperandKind kind = choose_kind(product, multiplies_fp8(facts.code));
    const auto first = std::find_if(std::begin(tiles), std::end(tiles),
                                    [&](const Tile& tile) { return tile.kind == kind; });
    const native::Plan plan =
        native::choose_plan({product.m(), product.n(), product.k(), native::Family::sm80,
                             int(first - tiles), facts.sm_count, 0, product.batches},
                            "");
    void* sums = scratch.matrix(DType::u8, 1, plan.workspace_bytes, queue.device).data;
    native::Params params = native::make_params(plan, native_output(product.output), sums);

    const int bytes = info(kind.type).bits / 8;
    const auto prepare = [&](const BatchedOperand& operand, native::Source& factors) {
        const KMajor rows = as_k_major(operand, product.batches, kind.type, scratch, queue);
        Source source{static_cast<const uint8_t*>(rows.first.data), rows.first.row_stride * bytes,
                      rows.member_bytes};
        (has_tile_scales(operand) ? source.tile_scales : factors.row_scales) =
            float_scales(operand.first, scratch, queue);
        factors.global_scales = global_scales(operand.first);
        return source;
    };
    const Sources sources{prepare(product.a, params.x), prepare(product.b, params.w),
                          int(product.k()) * bytes};
    if (!scratch.is_counting()) gpu::launch_warp_matmul(plan, params, sources, queue);
    return {plan, kind.type, !is_k_major(product.a, kind.type), !is_k_major(product.b, kind.type)};
}

}  // namespace tilewright::detail
