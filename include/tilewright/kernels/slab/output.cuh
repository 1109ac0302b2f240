// From a thread's sums to y. They come in quads: two neighbouring weight rows, which are columns
// of y, by two tokens.
#pragma once

#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/sixteen.cuh"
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

    /// A thread's two row factors, and its lane's share of the tile's token scales. With registers
    /// to spare, a kernel loads them before it multiplies, and then never waits for them.
    struct Scales {
        float rows[2], tokens[ceil_div(atom.n, 32)];
    };

    static TILEWRIGHT_DEVICE Scales load_scales(const Product& p, const TokenRange& range, int slab,
                                                int thread) {
        Scales scales = {};
        const float* factors = p.experts.of(range.expert, p.w.row_factors);
        const int row = slab * slab_rows + at<rows>(thread, 0);
#pragma unroll
        for (int i = 0; i < 2; ++i)
            scales.rows[i] = load_if(row + i < int(p.w.rows), factors + row + i, 0);
#pragma unroll
        for (int i = 0; has_token_scales && i < atom.n; i += 32)
            scales.tokens[i / 32] = load_if(true, &scale_of(p, range.first + i + thread % 32), 0);
        return scales;
    }

    template <class Decoder>
    TILEWRIGHT_DEVICE SlabOutput(const Product& p, const Decoder& decoder, const TokenRange& range,
                                 int slab, int thread, const Scales& scales)
        : row_(slab * slab_rows + at<rows>(thread, 0)),
          first_(range.first),
          token_(at<tokens>(thread, 0)),
          begin_(range.begin - range.first),
          end_(min(range.end - range.first, atom.n)),
          scales_(scales) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            float& factor = scales_.rows[i] = decoder.adjust(scales.rows[i]);
            if (atom.b == DType::e4m3 && p.x_scales.global) factor *= *p.x_scales.global;
            const bool has_bias = p.bias.data && row_ + i < uint32_t(p.w.rows);
            bias_[i] = has_bias ? load_float(p.bias, range.expert, row_ + i) : 0;
        }
    }

    /// Whole warps call it.
    template <int size, class Epilogue>
    TILEWRIGHT_DEVICE void store(const Product& p, const Epilogue& epilogue,
                                 float (&sums)[size]) const {
        if (p.finish == Finish::rounded) return store_rounded(p, sums);
        if (p.finish == Finish::in_fp32) return store_floats(p, sums);
        // Few sums are quick enough in the general loop.
        if constexpr (size >= 32 && same_type<Epilogue, detail::Epilogue>) {
            if (p.finish == Finish::gated) return store_gated(p, epilogue, sums);
        }
        if constexpr (same_type<Epilogue, detail::Epilogue>) {
            if (p.finish == Finish::activated) return store_activated(p, epilogue, sums);
        }
        store_through(p, epilogue, sums);
    }

private:
    static constexpr bool has_token_scales = atom.b == DType::e4m3 && !scales_x;
    static constexpr Layout rows = weight_rows(atom.c_layout());
    static_assert(rows(0, 1) == 0 && rows(0, 2) == 1, "see the top comment");

    /// The token of a thread's ith pair of sums, counted from that of its first.
    static constexpr TILEWRIGHT_DEVICE int ahead(int i) { return i / 2 * quad_tokens + i % 2; }

    /// How far ahead of its first token the thread's own ones end.
    TILEWRIGHT_DEVICE int own_end(const Product& p) const {
        return row_ < uint32_t(p.w.rows) ? end_ - token_ : 0;
    }
    TILEWRIGHT_DEVICE bool owns(int ahead, int own_end) const {
        return ahead < own_end && (!skips_tokens || ahead >= begin_ - token_);
    }

    static TILEWRIGHT_DEVICE const float& scale_of(const Product& p, int token) {
        return p.x_scales.data[min(uint32_t(token), p.x_scales.last)];
    }

    TILEWRIGHT_DEVICE float2 finish(const float* sums, int i, float token_scale) const {
        const float* pair = sums + i / 2 * 4 + i % 2;
        return {fmaf(pair[0], scales_.rows[0] * token_scale, bias_[0]),
                fmaf(pair[2], scales_.rows[1] * token_scale, bias_[1])};
    }

    /// Of a thread's ith pair of sums. The whole warp asks.
    TILEWRIGHT_DEVICE float token_scale(int i) const {
        return has_token_scales
                   ? __shfl_sync(0xFFFFFFFF, scales_.tokens[ahead(i) / 32], token_ + ahead(i) % 32)
                   : 1;
    }

    template <int size>
    TILEWRIGHT_DEVICE void store_floats(const Product& p, const float (&sums)[size]) const {
        const int end = own_end(p);
        float* to = &p.y.at<float>(first_ + token_, row_);
#pragma unroll
        for (int i = 0; i < size / 2; ++i) {
            const bool is_scaled = atom.b != DType::e4m3 && p.x_scales.data;
            const float2 pair = finish(
                sums, i, is_scaled ? scale_of(p, first_ + token_ + ahead(i)) : token_scale(i));
            store_if(owns(ahead(i), end), to, __float_as_uint(pair.x), __float_as_uint(pair.y));
            to += (ahead(i + 1) - ahead(i)) * p.y.row_stride;
        }
    }

    /// In a run, all the arithmetic comes before the first store, which would hold it up. A block
    /// of a cluster owns only some of the runs.
    template <int size, class Make, class Store>
    TILEWRIGHT_DEVICE void store_words(const Product& p, const float (&sums)[size], int col,
                                       Make make, Store store) const {
        constexpr int pairs = size / 2, is_long = has_token_scales && pairs >= 40;
        constexpr int run = skips_tokens && pairs >= 32 ? pairs / 4 : pairs >> is_long;
        static_assert(pairs % run == 0);
        const int end = own_end(p);
#pragma unroll
        for (int first = 0; first < pairs; first += run) {
            if (run < pairs &&
                ((skips_tokens && ahead(first + run) <= begin_) || ahead(first) >= end_))
                continue;
            uint32_t words[run];
#pragma unroll
            for (int i = first; i < first + run; ++i) {
                const float2 pair = make(finish(sums, i, token_scale(i)));
                words[i - first] = round_pair_to(p.y.type, pair.x, pair.y);
            }
            pin_registers(words);
            uint16_t* to = &p.y.at<uint16_t>(first_ + token_ + ahead(first), col);
#pragma unroll
            for (int i = first; i < first + run; ++i) {
                store(owns(ahead(i), end), to, words[i - first]);
                to += (ahead(i + 1) - ahead(i)) * p.y.row_stride;
            }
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

    /// The sums in a batch, and the first token of the first one that is the block's own.
    static constexpr int batch = atom.n % 16 != 0 || atom.n <= 16   ? 4
                                 : atom.n % 32 == 0 && atom.n > 160 ? 16
                                                                    : 8;
    TILEWRIGHT_DEVICE int first_batch() const {
        return skips_tokens ? max(begin_, 0) & -ahead(batch / 2) : 0;
    }

    /// Hands `use(first, values)` the finished pairs of a batch at a time, from so far ahead of the
    /// thread's first token, in a loop that holds one copy of its code. Registers cannot be
    /// indexed, so the sums move down after each batch.
    template <int size, class Use>
    TILEWRIGHT_DEVICE void for_each_batch(const Product& p, float (&sums)[size], Use use) const {
        const int token = first_ + token_, end = own_end(p);
#pragma unroll 1
        for (int first = 0; first < end; first += ahead(batch / 2)) {
            if (first >= first_batch()) {
                float values[batch];
#pragma unroll
                for (int i = 0; i < batch / 2; ++i) {
                    const bool scaled = has_token_scales || (!scales_x && p.x_scales.data);
                    const float2 pair =
                        finish(sums, i, scaled ? scale_of(p, token + first + ahead(i)) : 1);
                    values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
                }
                use(first, values);
            }
#pragma unroll
            for (int j = 0; j < size - batch; ++j) sums[j] = sums[j + batch];
        }
    }

    /// Each batch's residual is loaded while the batch before it is stored.
    template <int size>
    TILEWRIGHT_DEVICE void store_activated(const Product& p, const Epilogue& epilogue,
                                           float (&sums)[size]) const {
        const int token = first_ + token_, end = own_end(p);
        const ConstMatrixView& residual = epilogue.residual;
        uint32_t added[batch / 2];
        const auto load_residual = [&](int first) {
#pragma unroll
            for (int i = 0; i < batch / 2; ++i) {
                const void* from = &residual.at<const uint16_t>(token + first + ahead(i), row_);
                const bool wanted = residual.data && owns(first + ahead(i), end);
                // Adding -0 changes nothing.
                added[i] = __float_as_uint(
                    load_if(wanted, static_cast<const float*>(from), __uint_as_float(0x80008000)));
            }
        };
        load_residual(first_batch());
        // A token's columns in a slab are one line.
        for (int own = threadIdx.x % group_threads; size > 32 && residual.data && own < end_;
             own += group_threads)
            prefetch_to_l2(
                &residual.at<const uint16_t>(first_ + own, min(row_, uint32_t(p.w.rows) - 1)));
        for_each_batch(p, sums, [&](int first, float(&values)[batch]) {
            epilogue.activate(values);
#pragma unroll
            for (int i = 0; i < batch; ++i) {
                values[i] += p.y.type == DType::bf16
                                 ? Sixteen<DType::bf16>::widen(added[i / 2], i % 2)
                                 : Sixteen<DType::f16>::widen(added[i / 2], i % 2);
            }
            load_residual(first + ahead(batch / 2));
#pragma unroll
            for (int i = 0; i < batch / 2; ++i) {
                store_if(owns(first + ahead(i), end),
                         &p.y.at<uint16_t>(token + first + ahead(i), row_),
                         round_pair_to(p.y.type, values[2 * i], values[2 * i + 1]));
            }
        });
    }

    /// Any epilogue.
    template <int size, class Epilogue>
    TILEWRIGHT_DEVICE void store_through(const Product& p, const Epilogue& epilogue,
                                         float (&sums)[size]) const {
        const int token = first_ + token_, end = own_end(p);
        for_each_batch(p, sums, [&](int first, float(&values)[batch]) {
#pragma unroll 1
            for (int i = 0; i < batch / 2; ++i) {
                if (owns(first + ahead(i), end))
                    epilogue(token + first + ahead(i), int(row_), values[0], values[1]);
#pragma unroll
                for (int j = 0; j + 2 < batch; ++j) values[j] = values[j + 2];
            }
        });
    }

    uint32_t row_;
    int first_;
    int token_, begin_, end_;  ///< counted from `first_`: the thread's first, and the tile's own
    Scales scales_;
    float bias_[2];
};

}  // namespace tilewright::detail::slab
