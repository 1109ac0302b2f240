// From a thread's sums to y. They come in quads: two neighbouring weight rows, which are columns
// of y, by two tokens.
#pragma once

#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/slab/product.hpp"

namespace tilewright::detail::slab {

/// One thread's part in finishing one slab of a tile. `skips_tokens` says that the tile's first
/// tokens may be another's.
template <MmaAtom atom, bool scales_x, bool skips_tokens = scales_x>
class SlabOutput {
public:
    static constexpr int quads = atom.n / 8, quad_tokens = atom.n / quads;
    static constexpr Layout tokens = matrix_axis(atom.c_layout(), slab_rows, 1);

    /// Has the scales and bias on their way while the tile is multiplied.
    static TILEWRIGHT_DEVICE void prefetch(const Product& p, const TokenRange& range, int slab,
                                           int thread) {
        if constexpr (has_token_scales)
            prefetch_global(&scale_of(p, range.first + thread % 32 * (atom.n / 32 + 1)));
        const int expert = range.expert;
        const uint32_t row = slab * slab_rows + at<rows>(thread, 0);
        if (row >= uint32_t(p.w.rows)) return;
        prefetch_global(p.experts.of(expert, p.w.row_factors) + row);
        if (!p.bias.data) return;
        prefetch_global(p.bias.type == DType::f32
                            ? static_cast<const void*>(&p.bias.at<const float>(expert, row))
                            : &p.bias.at<const uint16_t>(expert, row));
    }

    template <class Decoder>
    TILEWRIGHT_DEVICE SlabOutput(const Product& p, const Decoder& decoder, const TokenRange& range,
                                 int slab, int thread)
        : row_(slab * slab_rows + at<rows>(thread, 0)),
          token_(range.first + at<tokens>(thread, 0)),
          begin_(range.begin),
          end_(row_ < uint32_t(p.w.rows) ? min(range.end, range.first + atom.n) : 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            factor_[i] = bias_[i] = 0;
            if (row_ + i >= uint32_t(p.w.rows)) continue;
            factor_[i] = decoder.adjust(p.experts.of(range.expert, p.w.row_factors)[row_ + i]);
            if (atom.a == DType::e4m3 && p.x_scales.global) factor_[i] *= *p.x_scales.global;
            if (has_token_scales && p.x_scales.last == 0) factor_[i] *= *p.x_scales.data;
            if (p.bias.data) bias_[i] = load_float(p.bias, range.expert, row_ + i);
        }
    }

    template <int size, class Epilogue>
    TILEWRIGHT_DEVICE void store(const Product& p, const Epilogue& epilogue,
                                 float (&sums)[size]) const {
        if (p.finish == Finish::rounded) return store_rounded(p, sums);
        // Few sums are quick enough in the general loop.
        if constexpr (size >= 32 && same_type<Epilogue, detail::Epilogue>) {
            if (p.finish == Finish::gated) return store_gated(p, epilogue, sums);
        }
        store_through(p, epilogue, sums);
    }

private:
    static constexpr bool has_token_scales = atom.a == DType::e4m3 && !scales_x;
    static constexpr Layout rows = weight_rows(atom.c_layout());
    static_assert(rows(0, 1) == 0 && rows(0, 2) == 1, "see the top comment");

    /// The token of a thread's ith pair of sums, counted from that of its first.
    static constexpr TILEWRIGHT_DEVICE int ahead(int i) { return i / 2 * quad_tokens + i % 2; }

    TILEWRIGHT_DEVICE bool owns(int token) const {
        return token < end_ && (!skips_tokens || token >= begin_);
    }

    static TILEWRIGHT_DEVICE const float& scale_of(const Product& p, int token) {
        return p.x_scales.data[min(uint32_t(token), p.x_scales.last)];
    }

    TILEWRIGHT_DEVICE float2 finish(const float* sums, int i, float token_scale) const {
        const float* pair = sums + i / 2 * 4 + i % 2;
        return {fmaf(pair[0], factor_[0] * token_scale, bias_[0]),
                fmaf(pair[2], factor_[1] * token_scale, bias_[1])};
    }

    /// All the loads and arithmetic come before the first store, which would hold them up.
    template <int size, class Make, class Store>
    TILEWRIGHT_DEVICE void store_words(const Product& p, const float (&sums)[size], int col,
                                       Make make, Store store) const {
        const float* scales = p.x_scales.data + token_;
        const int scaled_tokens = p.x_scales.last > 0 ? end_ - token_ : 0;
        uint32_t words[size / 2];
#pragma unroll
        for (int i = 0; i < size / 2; ++i) {
            const float2 pair = make(finish(
                sums, i,
                has_token_scales ? load_if(ahead(i) < scaled_tokens, scales + ahead(i), 1) : 1));
            words[i] = round_pair_to(atom.a == DType::e4m3 ? p.y.type : atom.a, pair.x, pair.y);
        }
        pin_registers(words);
        uint16_t* to = &p.y.at<uint16_t>(token_, col);
#pragma unroll
        for (int i = 0; i < size / 2; ++i) {
            store(owns(token_ + ahead(i)), to, words[i]);
            to += (ahead(i + 1) - ahead(i)) * p.y.row_stride;
        }
    }

    template <int size>
    TILEWRIGHT_DEVICE void store_rounded(const Product& p, const float (&sums)[size]) const {
        store_words(
            p, sums, row_, [](float2 pair) { return pair; },
            [](bool owned, void* to, uint32_t word) { store_if(owned, to, word); });
    }

    template <int size>
    TILEWRIGHT_DEVICE void store_gated(const Product& p, const Epilogue& epilogue,
                                       const float (&sums)[size]) const {
        store_words(
            p, sums, row_ / 2,
            [&](float2 pair) {
                return float2{epilogue.gated(pair.x, pair.y), 0};
            },
            [](bool owned, void* to, uint32_t word) { store_if(owned, to, uint16_t(word)); });
    }

    /// Any epilogue, in a loop that holds one copy of its code. Registers cannot be indexed, so the
    /// sums move down after each batch.
    template <int size, class Epilogue>
    TILEWRIGHT_DEVICE void store_through(const Product& p, const Epilogue& epilogue,
                                         float (&sums)[size]) const {
        constexpr int batch = size % 16 == 0 ? 16 : 4;
#pragma unroll 1
        for (int first = token_, done = 0; done < size && first < end_; done += batch) {
            float2 pairs[batch / 2];
#pragma unroll
            for (int i = 0; i < batch / 2; ++i) {
                const bool scaled =
                    has_token_scales ? p.x_scales.last > 0 : !scales_x && p.x_scales.data;
                pairs[i] = finish(sums, i, scaled ? scale_of(p, first + ahead(i)) : 1);
            }
#pragma unroll 1
            for (int i = 0; i < batch / 2; ++i) {
                if (owns(first + ahead(i)))
                    epilogue(first + ahead(i), int(row_), pairs[0].x, pairs[0].y);
#pragma unroll
                for (int j = 0; j + 1 < batch / 2; ++j) pairs[j] = pairs[j + 1];
            }
#pragma unroll
            for (int j = 0; j < size - batch; ++j) sums[j] = sums[j + batch];
            first += ahead(batch / 2);
        }
    }

    uint32_t row_;
    int token_, begin_, end_;
    float factor_[2], bias_[2];
};

/// Zeros the rows of y outside [begin, end), which no expert has. Warps of `threads` threads in
/// every block take turns.
TILEWRIGHT_DEVICE void clear_other_rows(const Product& p, int begin, int end, int threads) {
    const int warps = threads / 32;
    for (uint32_t i = blockIdx.x * warps + threadIdx.x / 32; i < p.m - (end - begin);
         i += gridDim.x * warps) {
        const int token = int(i) < begin ? i : i + (end - begin);
#pragma unroll 1
        for (uint32_t col = threadIdx.x % 32; col < p.y.cols; col += 32)
            store_float(p.y, token, col, 0);
    }
}

}  // namespace tilewright::detail::slab
