// From a thread's accumulators to y. They come in quads: two neighbouring weight rows, which are
// columns of y, by two tokens.
#pragma once

#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/sm90/params.hpp"

namespace tilewright::detail::sm90 {

/// One thread's part in finishing one slab of a tile.
template <MmaAtom atom>
class SlabOutput {
public:
    static constexpr int quads = atom.n / 8;

    static TILEWRIGHT_DEVICE int row_in_slab(int thread) { return at<rows>(thread, 0); }

    /// Has the factors and bias on their way while the tile is multiplied.
    static TILEWRIGHT_DEVICE void prefetch(const Params& p, int slab, int thread) {
        const uint32_t row = slab * slab_rows + row_in_slab(thread);
        if (row >= uint32_t(p.y.cols)) return;
        prefetch_global(p.w.row_factors + row);
        if (p.bias.data) {
            const int bytes = p.bias.type == DType::f32 ? 4 : 2;
            prefetch_global(static_cast<const char*>(p.bias.data) +
                            row * p.bias.col_stride * bytes);
        }
    }

    template <class Decoder>
    TILEWRIGHT_DEVICE SlabOutput(const Params& p, const Decoder& decoder, int first_token, int slab,
                                 int thread) {
        row_ = slab * slab_rows + row_in_slab(thread);
        token_ = first_token + at<tokens>(thread, 0);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            factor_[i] = bias_[i] = 0;
            if (row_ + i >= uint32_t(p.y.cols)) continue;
            factor_[i] = decoder.adjust(p.w.row_factors[row_ + i]);
            if (!p.bias.data) continue;
            bias_[i] = p.bias.type == DType::f32
                           ? p.bias.at<const float>(0, row_ + i)
                           : decode<atom.a>(p.bias.at<const uint16_t>(0, row_ + i));
        }
    }

    /// Scales, adds the bias, rounds and stores. The sums are of quads `first`, `first + step`,
    /// ..., as far as those exist.
    template <int size>
    TILEWRIGHT_DEVICE void store(const Params& p, const float (&sums)[size], int first = 0,
                                 int step = 1) const {
        uint32_t pairs[size / 4][2];
#pragma unroll
        for (int i = 0; i < size / 2; ++i) {
            const float* token = sums + i / 2 * 4 + i % 2;
            pairs[i / 2][i % 2] = round_pair<atom.a>(fmaf(token[0], factor_[0], bias_[0]),
                                                     fmaf(token[2], factor_[1], bias_[1]));
        }
        pin_registers(pairs);
        p.paired ? store_each<true>(p, pairs, first, step)
                 : store_each<false>(p, pairs, first, step);
    }

private:
    static constexpr Layout rows = weight_rows(atom.c_layout());
    static constexpr Layout tokens = matrix_axis(atom.c_layout(), slab_rows, 1);
    static_assert(rows(0, 1) == 0 && rows(0, 2) == 1, "see the top comment");

    template <bool paired, int count>
    TILEWRIGHT_DEVICE void store_each(const Params& p, const uint32_t (&pairs)[count][2], int first,
                                      int step) const {
        constexpr int quad_tokens = atom.n / quads;
        const uint32_t cols = p.y.cols;
        const int token = token_ + first * quad_tokens;
        const int in_tile = (quads - first) * quad_tokens;
        const int tokens_left = row_ < cols ? min(int(p.y.rows) - token, in_tile) : 0;
        uint16_t* to = &p.y.at<uint16_t>(token, row_);
#pragma unroll
        for (int i = 0; i < 2 * count; ++i) {
            const bool inside = i / 2 * step * quad_tokens + i % 2 < tokens_left;
            const uint32_t pair = pairs[i / 2][i % 2];
            if constexpr (paired) {
                store_if(inside, to, pair);
            } else {
                store_if(inside, to, uint16_t(pair));
                store_if(inside && row_ + 1 < cols, to + p.y.col_stride, uint16_t(pair >> 16));
            }
            to += (i % 2 == 0 ? 1 : step * quad_tokens - 1) * p.y.row_stride;
        }
    }

    uint32_t row_;
    int token_;
    float factor_[2], bias_[2];
};

}  // namespace tilewright::detail::sm90
