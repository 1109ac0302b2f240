// The table of Hopper's tiles, and the resources that follow from a tile and its operand types. The
// planner, the launcher and the kernel all read it.
#pragma once

#include "tilewright/kernels/dequant/params.hpp"
#include "tilewright/kernels/sm90/boxes.hpp"

namespace tilewright::detail::sm90 {

using namespace dequant;

/// How CTAs get their work. Each has a kernel of its own, which keeps both lean.
enum class Grid {
    persistent,  ///< a CTA takes tile after tile; split tiles add up through the workspace
    clustered,   ///< a cluster takes one tile, split along K, and adds up in shared memory
};

/// The operand types that a tile is compiled for, as bits.
struct Serves {
    static constexpr int all = 1, tuned = 2, sparse = 4, widened_fp4 = 8, folded_fp4 = 16;
    static constexpr int fp4 = widened_fp4 | folded_fp4;
};

struct TileShape {
    Grid grid;
    int tokens;
    int slabs;     ///< side by side along N, a warpgroup each unless x is A
    int k_slices;  ///< warpgroups along K; more than one only if clustered
    int serves;
    bool long_stages = false;  ///< twice as deep, so that their waits count for less
};

// clang-format off
inline constexpr TileShape tile_shapes[] = {
    {Grid::persistent,   8, 2, 1, Serves::tuned},
    {Grid::persistent,   8, 2, 1, Serves::widened_fp4, true},
    {Grid::persistent,  16, 2, 1, Serves::all},
    {Grid::persistent,  16, 2, 1, Serves::widened_fp4, true},
    {Grid::persistent,  32, 2, 1, Serves::tuned},
    {Grid::persistent,  32, 2, 1, Serves::widened_fp4, true},
    {Grid::persistent,  48, 2, 1, Serves::fp4},
    {Grid::persistent,  64, 2, 1, Serves::all},
    {Grid::persistent,  64, 3, 1, Serves::folded_fp4},
    {Grid::persistent,  96, 2, 1, Serves::tuned},
    {Grid::persistent, 128, 2, 1, Serves::all},
    {Grid::persistent, 128, 3, 1, Serves::tuned},
    {Grid::persistent, 128, 4, 1, Serves::tuned},
    {Grid::persistent, 160, 2, 1, Serves::tuned},
    {Grid::persistent, 176, 2, 1, Serves::fp4 | Serves::sparse},
    {Grid::persistent, 176, 3, 1, Serves::fp4},
    {Grid::persistent, 208, 2, 1, Serves::fp4},
    {Grid::persistent, 240, 2, 1, Serves::folded_fp4},
    {Grid::persistent, 256, 2, 1, Serves::all},
    {Grid::clustered,    8, 1, 2, Serves::tuned | Serves::sparse},
    {Grid::clustered,    8, 1, 2, Serves::widened_fp4, true},
    {Grid::clustered,   16, 1, 2, Serves::all},
    {Grid::clustered,   32, 1, 2, Serves::tuned},
    {Grid::clustered,   48, 1, 2, Serves::fp4},
    {Grid::clustered,   48, 2, 1, Serves::widened_fp4},
    {Grid::clustered,   64, 1, 2, Serves::tuned | Serves::sparse},
    {Grid::clustered,   64, 2, 1, Serves::all},
    {Grid::clustered,   64, 3, 1, Serves::fp4},
    {Grid::clustered,  104, 2, 1, Serves::widened_fp4},
    {Grid::clustered,  112, 2, 1, Serves::folded_fp4},
    {Grid::clustered,  104, 3, 1, Serves::widened_fp4},
    {Grid::clustered,  112, 3, 1, Serves::folded_fp4},
    {Grid::clustered,  128, 2, 1, Serves::tuned | Serves::sparse},
    {Grid::clustered,  128, 3, 1, Serves::tuned},
    {Grid::clustered,  208, 2, 1, Serves::fp4},
    {Grid::clustered,  256, 2, 1, Serves::tuned},
};
// clang-format on
inline constexpr int tile_count = sizeof(tile_shapes) / sizeof(TileShape);
inline constexpr int types_count = operand_table.count;

/// One kernel.
struct Tile : TileShape {
    static constexpr int row_bytes = 128;  ///< of x in a chunk: the widest swizzle
    OperandTypes types;

    TILEWRIGHT_CONSTEXPR Order order() const { return types.order(); }

    /// Whether x is wgmma's A operand, and the warpgroups lie along M. See mainloop_fp8.cuh.
    TILEWRIGHT_CONSTEXPR bool has_x_as_a() const {
        return types.promotes && order().is_operand_tile() && (tokens == 128 || tokens == 256);
    }
    /// Whether results can leave by TMA, which gains nothing where the weights are A.
    TILEWRIGHT_CONSTEXPR bool stores_boxes() const {
        return has_x_as_a() && grid == Grid::persistent;
    }
    /// Whether promoted, folded sums go through a partial accumulator half the tile's size; see
    /// mainloop_swap_ab.cuh. Its halves pair different chunks, so one wide tile has a whole one, to
    /// serve `batch_invariant`.
    TILEWRIGHT_CONSTEXPR bool zigzags() const {
        return types.promotes && order().folds() && tokens > 64 && tokens != 160;
    }
    TILEWRIGHT_CONSTEXPR int groups() const { return has_x_as_a() ? 2 : slabs * k_slices; }
    TILEWRIGHT_CONSTEXPR int consumers() const { return groups() * group_threads; }
    TILEWRIGHT_CONSTEXPR int rows() const { return slabs * slab_rows; }

    /// Chunks that each warpgroup takes from a stage. Small ones go in twos, to spread its cost.
    TILEWRIGHT_CONSTEXPR int group_chunks() const {
        if (order().folds() && types.promotes) return zigzags() ? 1 : 2;
        if (order().folds()) return tokens <= (slabs > 2 ? 64 : 128) ? 2 : 1;
        if (types.promotes) return 128 / order().chunk_depth() << types.sparse;
        const bool is_small = tokens * k_slices <= 128 - (k_slices > 1);
        return (order().thread_words() < 8 && is_small ? 2 : 1) << long_stages;
    }
    TILEWRIGHT_CONSTEXPR int chunks() const { return group_chunks() * k_slices; }
    TILEWRIGHT_CONSTEXPR int depth() const { return chunks() * order().chunk_depth(); }

    /// A thread's accumulators, and those of one wgmma.
    TILEWRIGHT_CONSTEXPR int values() const { return tokens * rows() * k_slices / consumers(); }
    TILEWRIGHT_CONSTEXPR int wgmma_values() const {
        return has_x_as_a() && values() == 128 ? 64 : values();
    }
    TILEWRIGHT_CONSTEXPR MmaAtom atom_of(int width) const {
        MmaAtom atom =
            wgmma_atom(width, types.operand, has_x_as_a() ? Storage::shared : Storage::registers,
                       types.sparse);
        atom.a = types.weight_operand();
        return atom;
    }
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const { return atom_of(2 * wgmma_values()); }
    TILEWRIGHT_CONSTEXPR int accumulators() const {
        return values() + (zigzags() ? values() / 2 : types.promotes * wgmma_values());
    }
    TILEWRIGHT_CONSTEXPR int blocks_per_sm() const {
        const int most = order().folds() && grid == Grid::persistent ? 16 : 32;
        return groups() == 2 && accumulators() << types.has_short_sums() <= most ? 2 : 1;
    }

    /// Whether consumers need more registers than an even share. They then take them from a whole
    /// producer warpgroup; otherwise the producers are two warps.
    TILEWRIGHT_CONSTEXPR bool moves_registers() const {
        return accumulators() >= 64 + (types.promotes && order().folds());
    }
    TILEWRIGHT_CONSTEXPR int threads() const {
        return consumers() + (moves_registers() ? group_threads : 64);
    }
    /// Where it can, a CTA leaves a warpgroup's registers for the kernel that quantizes x.
    TILEWRIGHT_CONSTEXPR bool leaves_room() const {
        return moves_registers() && groups() == 2 && accumulators() <= (zigzags() ? 96 : 80) &&
               order().operand_bits == 8;
    }
    /// The threads that an SM's registers are divided among.
    TILEWRIGHT_CONSTEXPR int budgeted_threads() const {
        return threads() + leaves_room() * group_threads;
    }
    TILEWRIGHT_CONSTEXPR int producer_registers() const {
        return groups() > 2 ? 56 : zigzags() && tokens > 208 ? 24 : 40;
    }
    TILEWRIGHT_CONSTEXPR int consumer_registers() const {
        const int at_launch = Chip::registers_per_sm / budgeted_threads() / 8 * 8;
        return (at_launch * (groups() + 1) - producer_registers()) / groups() / 8 * 8;
    }

    /// As many as registers allow, for the mainloop that goes block by block.
    TILEWRIGHT_CONSTEXPR int slice_tokens() const {
        if (blocks_per_sm() > 1 && tokens > 32) return code_bits(types.format) > 4 ? 8 : 16;
        return lesser(tokens, groups() > 2 ? 32 : zigzags() && tokens > 240 ? 40 : 64);
    }

    /// Whether the mainloop leaves too few to keep a tile's place, and the epilogue to finish many
    /// values at once.
    TILEWRIGHT_CONSTEXPR bool is_short_of_registers() const {
        return (groups() > 2 && (values() > 32 || grid == Grid::clustered)) ||
               accumulators() >= 180 || (leaves_room() && values() > 64) ||
               (types.spreads_by_blocks() && order().folds() && tokens >= 128) ||
               (blocks_per_sm() == 2 && values() == 32);
    }

    TILEWRIGHT_CONSTEXPR int finished_values() const {
        if (!is_short_of_registers() || (zigzags() && tokens == 256)) return 64;
        if (grid == Grid::clustered && tokens == 256) return 16;
        return blocks_per_sm() == 1 && (groups() == 2 || values() <= 88) ? 32 : 16;
    }

    /// To load the epilogue's scales before the mainloop.
    TILEWRIGHT_CONSTEXPR bool has_spare_registers() const {
        if (zigzags() && types.spreads_by_blocks() && tokens == 128) return false;

        if (blocks_per_sm() == 2 && values() == 32 && (grid == Grid::persistent || order().folds()))
            return !order().may_spread() && code_bits(types.format) > 4;

        return zigzags() ? tokens <= 208 : !leaves_room() || values() <= 64;
    }

    /// To load the bias and work out the epilogue's addresses before the mainloop too, which a
    /// short call gains by.
    TILEWRIGHT_CONSTEXPR bool prepares_store() const {
        return accumulators() <= 16 ||
               (grid == Grid::clustered && values() <= 32 && !is_short_of_registers());
    }

    /// Whether ptxas must be kept from reading threadIdx in every step, which stalls the warp.
    TILEWRIGHT_CONSTEXPR bool hides_thread() const {
        const bool is_clustered = grid == Grid::clustered;
        if (order().operand_bits == 16) return is_clustered || tokens == 8 || tokens == 32;
        if (types.has_short_sums() && is_clustered) return true;
        return order().folds() && tokens > 64 &&
               (is_clustered || (tokens > 128 && has_spare_registers()));
    }

    /// Whether CTAs can pair up to load x once, which spares L2 and so power.
    TILEWRIGHT_CONSTEXPR bool can_pair() const {
        return grid == Grid::persistent && tokens >= 128 &&
               (has_x_as_a() || types.decodes() || types.sparse || !types.promotes);
    }

    TILEWRIGHT_CONSTEXPR bool is_served() const {
        // Two passes take so long that a cluster's quicker sum would hardly show.
        if (types.splits && grid == Grid::clustered) return false;
        if (types.sparse) return serves & (Serves::all | (types.decodes() ? 0 : Serves::sparse));
        // FP4 models are bf16 ones, so to spare the compiler, fp16 has each width only once.
        const bool is_rare = types.operand == DType::f16 && !is_int4(types.format);
        const bool is_plain = grid == Grid::persistent && slabs == 2;
        const bool has_widths = code_bits(types.format) == 4 && (!is_rare || is_plain);
        const int widths = !has_widths       ? 0
                           : order().folds() ? Serves::folded_fp4
                                             : Serves::widened_fp4;
        return serves & (Serves::all | (types.is_tuned() ? Serves::tuned | widths : 0));
    }

    /// Short sums gain nothing in these tiles, which therefore run the kernel that promotes them.
    TILEWRIGHT_CONSTEXPR bool borrows_kernel() const {
        const bool gains =
            order().folds() && (tokens == 64 || tokens == (grid == Grid::clustered ? 16 : 8));
        return types.has_short_sums() && tokens <= 64 && !gains;
    }

    /// A consumer needs some registers besides its accumulators.
    TILEWRIGHT_CONSTEXPR bool exists() const {
        const int besides = has_x_as_a()       ? 40
                            : zigzags()        ? 48
                            : types.scales_x() ? 48 + tokens / 4
                                               : 56;
        // The largest clustered tile is short of registers to decode into 16 bits.
        if (grid == Grid::clustered && tokens > 208 && !order().folds()) return false;
        if (grid == Grid::clustered && tokens == 208 && order().folds() && !zigzags())
            return false;  // it spills, as the next one does
        if (tokens == 48 && k_slices > 1 && is_mx(types.format) && !order().folds()) return false;
        // INT4's decoder is too large for three warpgroups with so many promoted sums.
        if (is_int4(types.format) && zigzags() && slabs == 3 && tokens == 128) return false;
        // These have no registers for a second mainloop.
        const bool is_crowded = slabs == 3 && (tokens == 112 || tokens == 176) && !zigzags();
        if (is_crowded && types.spreads_by_blocks()) return false;
        return is_served() && !types.converts && !borrows_kernel() &&
               (!moves_registers() || accumulators() + besides <= consumer_registers());
    }

    /// A stage of x: (token, k, chunk). Its scales, (token, chunk), lie apart.
    TILEWRIGHT_CONSTEXPR SharedLayout x_boxes() const {
        return shared_tile(SwizzleMode::bytes128, Major::k, order().operand_bits,
                           {tokens, order().chunk_depth(), chunks()});
    }
    TILEWRIGHT_CONSTEXPR int box_bytes() const { return tokens * row_bytes; }
    TILEWRIGHT_CONSTEXPR int x_bytes() const { return chunks() * box_bytes(); }
    /// Enough for the time that L2 takes, or memory if x is large and the weights leave room.
    TILEWRIGHT_CONSTEXPR int x_stages() const {
        if (x_bytes() <= 4096) return 8;
        if (long_stages && x_bytes() >= 16384) return 3;
        if (types.has_short_sums() && chunks() > 1) return 4;
        const bool is_deep = grid == Grid::persistent && tokens >= 128 &&
                             (code_bits(types.format) == 4 || types.sparse);
        return is_deep ? lesser(7, 160 * 1024 / x_bytes()) : 4;
    }
    TILEWRIGHT_CONSTEXPR int x_scale_bytes() const {
        return types.scales_x() ? chunks() * tokens * 4 : 0;
    }

    /// A stage of weights: (slab, chunk) to the byte. Where x is A, slabs are wgmma
    /// operands, which must be aligned, so their scales lie apart, 16 bytes each.
    TILEWRIGHT_CONSTEXPR int chunk_bytes() const {
        return has_x_as_a() ? 4 * order().code_words() : order().chunk_bytes();
    }
    TILEWRIGHT_CONSTEXPR Layout stage_weights() const {
        return {{slabs, chunks()}, {chunks() * chunk_bytes(), chunk_bytes()}};
    }
    TILEWRIGHT_CONSTEXPR int weight_bytes() const { return slabs * chunks() * chunk_bytes(); }
    TILEWRIGHT_CONSTEXPR int weight_scale_bytes() const {
        return has_x_as_a() && types.scales_x() ? slabs * 16 : 0;
    }

    TILEWRIGHT_CONSTEXPR int partial_bytes() const { return consumers() * values() * 4; }
    /// Where x is A, neighbours in y span two vectors of accumulators.
    TILEWRIGHT_CONSTEXPR ClusterShares shares(int cluster) const {
        return {values() / 4, has_x_as_a() ? 2 : 1, consumers() / k_slices, k_slices, cluster};
    }
};

constexpr Tile make_tile(int types, int shape) {
    return {tile_shapes[shape], operand_table.rows[types]};
}

inline constexpr int max_weight_stages = 32;

/// What a launch chooses of its shared memory.
struct SharedChoices {
    int stages = 0, cluster = 0, experts = 0;
    /// Whether a cluster's sums have memory of their own. Otherwise they take that of x, and so
    /// cannot be sent until every CTA has multiplied.
    bool owns_inbox = false;
};

/// Offsets in a CTA's shared memory, whose barriers are at 0. All up to `weights` depend on the
/// tile alone.
struct SharedMap {
    int decoder = 1024 - sizeof(Header), staging, x, x_scales, weights, weight_scales, inbox;
    int expert_table, bytes;

    TILEWRIGHT_CONSTEXPR SharedMap(const Tile& tile, SharedChoices chosen)
        : staging(1024 + tile.types.scale_table_bytes()),
          x(staging + tile.stores_boxes() * tile.consumers() / 32 * warp_staging_bytes),
          x_scales(x + tile.x_stages() * tile.x_bytes()),
          weights(round_up(x_scales + tile.x_stages() * tile.x_scale_bytes(), 1024)),
          weight_scales(weights + chosen.stages * tile.weight_bytes()),
          inbox(weight_scales + chosen.stages * tile.weight_scale_bytes()),
          expert_table(inbox),
          bytes(0) {
        if (!chosen.owns_inbox) inbox = x;
        if (chosen.cluster > 0)
            expert_table = greater(expert_table, inbox + tile.shares(chosen.cluster).inbox_bytes());
        bytes = expert_table + expert_table_bytes(chosen.experts);
    }
};

struct Params : DequantParams, BoxParams {
    SharedMap shared;
    int stages;     ///< of weights
    int in_flight;  ///< the most stages of weights on their way at once
    /// Two CTAs take the same tokens, and each loads half of x for both. The schedule then counts
    /// pairs, and the second CTA's workspace starts at `rank_workspace`.
    bool paired;
    int rank_workspace;
    bool offsets_ready;  ///< no kernel that still runs can write them
    TensorMap x_map;
};

}  // namespace tilewright::detail::sm90
