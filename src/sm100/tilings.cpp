// Describes the tcgen05 kernels to the planner.
#include <algorithm>

#include "native/families.hpp"
#include "text.hpp"
#include "tilewright/kernels/sm100/tiles.hpp"

namespace tilewright::detail::sm100 {
namespace {

/// From the data sheets, not from timings. An MMA takes a cycle for every two tokens, unless its
/// operands take longer to leave shared memory, as must the scales.
double step_cycles(const Tile& tile) {
    constexpr double shared_bytes_per_cycle = 128;
    const int atoms = tile.depth() / tile.pairing.atom_depth();
    return std::max(atoms * tile.tokens / 2.0, tile.used_bytes() / shared_bytes_per_cycle);
}

native::Tiling describe(int pairing, int shape, bool grouped) {
    constexpr int limit = Target{100}.chip().shared_bytes_per_block();
    const Tile tile = make_tile(pairing, shape);
    const int rest = control_bytes + (grouped ? native::place_table_bytes(max_experts) : 0);
    const int stages = std::min((limit - rest) / tile.stage_bytes(), max_stages);
    return {.id = shape,
            .name = join(tile.tokens, "x", tile.rows(), "x", tile.depth()),
            .layout = tile.team > 1 ? "on a pair of blocks" : "on one block",
            .instruction = tile.atom().ptx().c_str(),
            .tokens = tile.tokens,
            .rows = tile.rows(),
            .depth = tile.depth(),
            .team = tile.team,
            .stages = stages,
            .shared_bytes = stages * tile.stage_bytes() + rest,
            .boxes = {tile.tokens / tile.team, block_rows, tile.depth(), 1, 1, tile.depth()},
            .sum_threads = tile.can_split() ? 32 * output_warps : 0,
            .step_cycles = step_cycles(tile),
            // The next tile hides the stores, and waits only for columns that the two share.
            .tile_cycles = 100 + 4.0 * tile.overlap()};
}

}  // namespace

std::vector<native::Tiling> tilings(int pairing, bool grouped) {
    std::vector<native::Tiling> all;
    all.reserve(shape_count);
    for (int shape = 0; shape < shape_count; ++shape)
        all.push_back(describe(pairing, shape, grouped));
    return all;
}

}  // namespace tilewright::detail::sm100
