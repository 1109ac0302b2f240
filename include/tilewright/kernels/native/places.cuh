// Where each tile of a schedule lies in the operands.
#pragma once

#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/native/params.hpp"

namespace tilewright::detail::native {

struct Place {
    int token, token_end;  ///< the tile's own tokens; any after them are multiplied and dropped
    int row;               ///< the first of w
    int group;
    int scale_row;  ///< the first of x's blocks of scales, whose row 0 is `token`'s
};

/// For tiles of so many tokens by rows.
template <int tokens, int rows>
class Places {
public:
    TILEWRIGHT_DEVICE Places(const Params& p, void* table)
        : p_(p), table_(table, p.experts.count) {}

    /// With experts, one warp calls it after wait_for_prior_kernels, before a barrier of the block.
    TILEWRIGHT_DEVICE void fill() const { table_.fill(p_.experts, p_.m); }

    /// The schedule's tiles from this one on do not exist.
    TILEWRIGHT_DEVICE int count() const {
        return is_grouped() ? table_.count() * p_.schedule.row_tiles : p_.schedule.tiles();
    }

    TILEWRIGHT_DEVICE Place operator[](int tile) const {
        const auto [token_tile, row_tile] = p_.schedule.position(tile);
        const int scale_row = token_tile * ceil_div(tokens, scale_block_rows);
        if (is_grouped()) {
            const TokenRange range = table_.find(token_tile);
            return {range.first, min(range.end, range.first + tokens), row_tile * rows,
                    range.expert, scale_row};
        }
        const int token = token_tile * tokens, member = row_tile / p_.member_row_tiles;
        return {token, min(p_.m, token + tokens), (row_tile - member * p_.member_row_tiles) * rows,
                member, scale_row};
    }

    TILEWRIGHT_DEVICE void clear_other_rows(int warp, int warps) const {
        if (is_grouped()) table_.clear_other_rows(p_.output.epilogue.y, p_.m, warp, warps);
    }

private:
    TILEWRIGHT_DEVICE bool is_grouped() const { return p_.experts.count > 0; }

    const Params& p_;
    ExpertTiles<tokens, 1> table_;
};

}  // namespace tilewright::detail::native
