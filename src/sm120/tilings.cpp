// Describes sm_120's kernels to the planner.
#include "native/families.hpp"
#include "text.hpp"
#include "tilewright/kernels/sm120/tiles.hpp"

namespace tilewright::detail::sm120 {

std::vector<native::Tiling> tilings(int pairing, bool grouped) {
    constexpr int limit = Target{120}.chip().shared_bytes_per_block();
    constexpr int cycles_per_atom = 4;  // of a whole SM, from the data sheets' peak rates
    const int rest = barrier_bytes + (grouped ? native::place_table_bytes(max_experts) : 0);
    std::vector<native::Tiling> all;
    for (int shape = 0; shape < tile_count; ++shape) {
        const Tile tile = make_tile(pairing, shape);
        if (!tile.exists()) continue;
        const MmaAtom atom = tile.atom();
        const int depth = tile.depth(), stages = (limit - rest) / tile.stage_bytes();
        const int atoms = tile.tokens / atom.m * (tile_rows / atom.n) * (depth / atom.k);
        all.push_back({.id = shape,
                       .name = join(tile.tokens, "x", tile_rows, "x", depth),
                       .layout = join("on ", tile.token_warps, "x", tile.row_warps, " warps"),
                       .instruction = atom.ptx().c_str(),
                       .tokens = tile.tokens,
                       .rows = tile_rows,
                       .depth = depth,
                       .team = 1,
                       .stages = stages,
                       .shared_bytes = stages * tile.stage_bytes() + rest,
                       .boxes = {tile.tokens, tile_rows, depth, 1, 1, depth},
                       .sum_threads = 32 * tile.consumer_warps(),
                       .step_cycles = double(atoms * cycles_per_atom),
                       .tile_cycles = 400 + tile.tokens * tile_rows / 8.0});
    }
    return all;
}

}  // namespace tilewright::detail::sm120
