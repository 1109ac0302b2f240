// From the sums of a WarpTile to y.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/native/output.cuh"
#include "tilewright/kernels/native/places.cuh"
#include "tilewright/kernels/split_sum.cuh"
#include "tilewright/kernels/warp_tile.cuh"

namespace tilewright::detail::native {

template <int tokens, int rows>
class WarpOutput {
public:
    /// `corner` is the warp's place in the tile.
    TILEWRIGHT_DEVICE WarpOutput(const Params& p, const Place& place, RowColumn corner)
        : p_(p),
          token_(place.token + corner.row),
          token_end_(place.token_end),
          row_(place.row + corner.column),
          group_(place.group) {}

    /// Each lane starts to load the terms of a token and of a row in every 32.
    TILEWRIGHT_DEVICE void load_terms() {
#pragma unroll
        for (int i = 0; i < ceil_div(tokens, 32); ++i) {
            token_factors_[i] = token_factor(p_, min(token_ + 32 * i + lane(), token_end_ - 1));
        }
#pragma unroll
        for (int i = 0; i < rows / 32; ++i) {
            columns_[i] = column_terms(p_, group_, min(row_ + 32 * i + lane(), p_.n - 1));
        }
    }

    TILEWRIGHT_DEVICE bool is_empty() const { return token_ >= token_end_ || row_ >= p_.n; }

    TILEWRIGHT_DEVICE void store(float (&sums)[tokens * rows / 32]) const {
        finish(sums);
        if (!p_.direct) {
            store_through(sums);
        } else if (p_.output.epilogue.y.type == DType::bf16) {
            store_direct<DType::bf16>(sums);
        } else {
            store_direct<DType::f16>(sums);
        }
    }

private:
    /// A thread's sums are [strip of 8 rows of w][token][2 neighbouring rows].
    static constexpr int strips = rows / 8, own_tokens = tokens / 8, strip_values = 2 * own_tokens;
    static constexpr Layout atom = "sm80_m16n8k16_f32_bf16_bf16"_mma.c_layout();

    static TILEWRIGHT_DEVICE int lane() { return threadIdx.x % 32; }
    static TILEWRIGHT_DEVICE RowColumn first() { return row_column_at<atom, 16>(lane(), 0); }
    static TILEWRIGHT_DEVICE float from_lane(float value, int lane) {
        return __shfl_sync(0xFFFFFFFF, value, lane);
    }

    TILEWRIGHT_DEVICE void finish(float* sums) const {
        float factors[own_tokens];
#pragma unroll
        for (int t = 0; t < own_tokens; ++t) {
            factors[t] = from_lane(token_factors_[t / 4], t % 4 * 8 + first().row);
        }
#pragma unroll
        for (int i = 0; i < 2 * strips; ++i) {
            const int strip = i / 2, holder = strip % 4 * 8 + first().column + i % 2;
            const ColumnTerms column{from_lane(columns_[strip / 4].factor, holder),
                                     from_lane(columns_[strip / 4].bias, holder)};
#pragma unroll
            for (int t = 0; t < own_tokens; ++t) {
                float& sum = sums[strip * strip_values + 2 * t + i % 2];
                sum = column.finish(sum, factors[t]);
            }
        }
    }

    template <DType type>
    TILEWRIGHT_DEVICE void store_direct(const float* sums) const {
        const int col = row_ + first().column;
#pragma unroll
        for (int t = 0; t < own_tokens; ++t) {
            const int token = token_ + 8 * t + first().row;
            const int cols = token < token_end_ ? p_.n - col : 0;
            uint16_t* to = direct_address(p_, group_, token, col);
#pragma unroll
            for (int strip = 0; strip < strips; ++strip) {
                const float* pair = sums + strip * strip_values + 2 * t;
                store_if(8 * strip < cols, to + 8 * strip, round_pair<type>(pair[0], pair[1]));
            }
        }
    }

    /// Loops that hold one copy of the epilogue. Registers cannot be indexed, so the sums move
    /// down.
    TILEWRIGHT_DEVICE void store_through(float* sums) const {
#pragma unroll 1
        for (int col = row_ + first().column; col < min(row_ + rows, p_.n); col += 8) {
#pragma unroll 1
            for (int token = token_ + first().row; token < min(token_ + tokens, token_end_);
                 token += 8) {
                store_pair(p_, group_, token, col, sums[0], sums[1]);
#pragma unroll
                for (int i = 0; i + 2 < strip_values; ++i) sums[i] = sums[i + 2];
            }
#pragma unroll
            for (int i = 0; i < (strips - 1) * strip_values; ++i) sums[i] = sums[i + strip_values];
        }
    }

    const Params& p_;
    int token_, token_end_, row_, group_;
    float token_factors_[ceil_div(tokens, 32)];
    ColumnTerms columns_[rows / 32];
};

/// One warp's whole part in a segment, around multiply(sums). If the segment is a part of its tile,
/// the last warp to finish the same corner adds the parts up and stores them.
template <class K, class Multiply>
TILEWRIGHT_DEVICE void complete_segment(const Params& p, Segment segment, const Place& place,
                                        RowColumn corner, Multiply multiply) {
    WarpOutput<K::warp_tokens, K::warp_rows> output(p, place, corner);
    // The terms arrive while the tile is multiplied, if the sums leave registers for them.
    constexpr bool early = K::has_spare_registers;
    if (early) output.load_terms();
    const WorkspaceSum<K::consumers> total(p.schedule, segment.tile, p.workspace);
    const bool is_part = segment.end - segment.begin < p.schedule.steps;
    if (is_part && !output.is_empty()) total.prepare();
    typename K::Warp::Sums sums = {};
    multiply(sums);
    if (output.is_empty() || (is_part && !total.finish(sums.values))) return;
    if (!early) output.load_terms();
    output.store(sums.values);
}

}  // namespace tilewright::detail::native
