// Where each tile of a schedule lies in the operands, for a dense layer, experts or a batch.
#pragma once

#include "tilewright/kernels/scheduler/expert_tiles.cuh"

namespace tilewright::detail {

/// The kinds of groups that a kernel is built for.
enum class Groups { none, experts, batch, any };

/// For tiles of so many tokens by rows. An expert's tiles start at multiples of `alignment`.
template <int tokens, int rows, Groups groups, int alignment = 1>
class Places {
public:
    /// `table` is shared memory, of expert_table_bytes.
    TILEWRIGHT_DEVICE Places(const GemmParams& p, void* table = nullptr)
        : p_(p), table_(table, p.experts.count) {}

    TILEWRIGHT_DEVICE bool has_experts() const {
        return (groups == Groups::experts || groups == Groups::any) && p_.experts.count > 0;
    }

    /// With experts, one warp calls it once the offsets are there, before a barrier of the CTA.
    TILEWRIGHT_DEVICE void fill() const { table_.fill(p_.experts, p_.m, tokens); }

    /// The tiles that exist. With experts a schedule only bounds them, as the offsets decide.
    TILEWRIGHT_DEVICE int count() const {
        return has_experts() ? table_.count() * p_.schedule.row_tiles : p_.schedule.tiles();
    }

    /// CTAs of a cluster may take neighbouring tiles, of which the schedule counts one: its
    /// position is then doubled along one side, and `rank` is added.
    TILEWRIGHT_DEVICE Place find(int tile, TilePosition doubled = {}, int rank = 0) const {
        TilePosition at = p_.schedule.position(tile);
        at.token_tile = (at.token_tile << doubled.token_tile) + (rank & doubled.token_tile);
        at.row_tile = (at.row_tile << doubled.row_tile) + (rank & doubled.row_tile);
        return place_of(at.token_tile, at.row_tile);
    }

    /// It is quicker if a whole warp asks.
    template <bool by_warp = false>
    TILEWRIGHT_DEVICE Place place_of(int token_tile, int row_tile) const {
        Place place = has_experts() ? table_.template find<by_warp>(token_tile, tokens)
                                    : Place{token_tile * tokens, 0, p_.m, 0};
        const int matrix = groups >= Groups::batch ? row_tile / p_.matrix_row_tiles : 0;
        place.group += matrix;
        place.row = (row_tile - matrix * p_.matrix_row_tiles) * rows;
        place.token_tile = token_tile;
        return place;
    }

    /// The next of a CTA's segments, and its place; false if there is none.
    TILEWRIGHT_DEVICE bool next(Segments& segments, Segment& segment, Place& place,
                                TilePosition doubled = {}, int rank = 0) const {
        if (!segments.next(p_.schedule, segment)) return false;
        place = find(segment.tile, doubled, rank);
        return !has_experts() || place.token_tile < table_.count();
    }

    /// Calls visit(segment, place) for each of the CTA's segments. If `paired`, two CTAs take
    /// neighbouring tiles along the tokens.
    template <class Visit>
    TILEWRIGHT_DEVICE void for_each(bool paired, Visit visit) const {
        Segments segments(p_.schedule, blockIdx.x >> paired);
        Place place;
        for (Segment segment; next(segments, segment, place, {paired, 0}, blockIdx.x);)
            visit(segment, place);
    }

    /// Zeros the rows of y that no expert has. Every CTA calls it with its warps 0 to `warps`.
    TILEWRIGHT_DEVICE void clear_other_rows(int warp, int warps) const {
        if (!has_experts()) return;
        const uint32_t begin = table_.first_token(0),
                       taken = table_.first_token(p_.experts.count) - begin;
        for (uint32_t i = blockIdx.x * warps + warp; i < p_.m - taken; i += gridDim.x * warps) {
#pragma unroll 1
            for (uint32_t col = threadIdx.x % 32; col < p_.epilogue.y.cols; col += 32)
                store_float(p_.epilogue.y, i < begin ? i : i + taken, col, 0);
        }
    }

private:
    const GemmParams& p_;
    ExpertTiles<alignment> table_;
};

}  // namespace tilewright::detail
