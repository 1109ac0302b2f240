// The mainloop for FP8 weights and many tokens, whose sums are promoted to fp32 after each stage.
// Shared memory's bandwidth bounds these. Nothing needs decoding, so the weights can be wgmma's B
// operand as they lie, and a thread then holds two tokens and reads two of x's scales, not 32.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/sm90/reader.cuh"

namespace tilewright::detail::sm90 {

/// One thread's part in finishing a tile. Its sums come in eights: four neighbouring columns of y,
/// by two tokens.
template <class K>
class UprightOutput {
    static constexpr int size = K::tile.sums(), eights = size / 8, eight_cols = 16;
    static constexpr MmaAtom whole = wgmma_atom(2 * size, DType::e4m3, Storage::shared);
    static constexpr Layout cols =
        composition(make_layout(weight_row_of_atom_row(), Layout(K::slabs, slab_rows)),
                    matrix_axis(whole.c_layout(), whole.m, 1));

public:
    /// (thread, sum) to the token in a warpgroup's part of the tile.
    static constexpr Layout tokens = matrix_axis(whole.c_layout(), whole.m, 0);

    static TILEWRIGHT_DEVICE void prefetch(const Params& p, const Place& place, int token) {
        if constexpr (!K::scales_x) prefetch_global(&scale_of(p, token));
        const uint32_t col = place.first_slab * slab_rows + threadIdx.x;
        if (col < uint32_t(p.w.rows))
            prefetch_global(p.experts.of(place.tokens.expert, p.w.row_factors) + col);
    }

    /// `token` is the thread's first.
    TILEWRIGHT_DEVICE UprightOutput(const Params& p, const Place& place, int token, QuadRange quads)
        : expert_(place.tokens.expert), first_col_(place.first_slab * slab_rows), token_(token) {
        begin_ = first_col_ + quads.begin / 2 * eight_cols;
        end_ = min(first_col_ + quads.end / 2 * eight_cols, int(p.w.rows));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int own = token + at<tokens>(0, 2 * i);
            owned_[i] = own >= place.tokens.begin && own < place.tokens.end;
            token_scales_[i] = K::scales_x ? 1 : scale_of(p, own);
        }
    }

    TILEWRIGHT_DEVICE void store(const Params& p, const Epilogue& epilogue,
                                 float (&sums)[size]) const {
        finish(p, sums);
        if (p.finish == Finish::rounded) {
            return store_fours(p, sums, 1, [&](bool owned, void* to, const float4& four) {
                store_if(owned, to, round_pair_to(p.y.type, four.x, four.y),
                         round_pair_to(p.y.type, four.z, four.w));
            });
        }
        if (p.finish == Finish::gated) {
            return store_fours(p, sums, 2, [&](bool owned, void* to, const float4& four) {
                store_if(owned, to,
                         round_pair_to(p.y.type, epilogue.gated(four.x, four.y),
                                       epilogue.gated(four.z, four.w)));
            });
        }
        store_through(epilogue, sums);
    }

private:
    /// Where an eight has its token's nth column.
    static constexpr TILEWRIGHT_DEVICE int place_of(int token, int n) {
        return n % 2 * 4 + token * 2 + n / 2;
    }
    static_assert(cols(0, 4) == 1 && cols(0, 1) == 2 && cols(0, 8) == eight_cols, "see place_of");

    static TILEWRIGHT_DEVICE const float& scale_of(const Params& p, int token) {
        return p.x_scales.data[min(uint32_t(token), p.x_scales.last)];
    }
    TILEWRIGHT_DEVICE int col_of(int eight) const {
        return first_col_ + at<cols>(threadIdx.x % 32, 0) + eight * eight_cols;
    }
    TILEWRIGHT_DEVICE bool owns(int token, int col) const {
        return owned_[token] && (!K::clustered || col >= begin_) && col < end_;
    }

    /// The same arithmetic as SlabOutput's, so that a row's bits do not depend on the tile.
    TILEWRIGHT_DEVICE void finish(const Params& p, float (&sums)[size]) const {
        const float* factors = p.experts.of(expert_, p.w.row_factors);
        const float global = p.x_scales.global ? *p.x_scales.global : 1;
        const int last = int(p.w.rows) - 1;
        // A lane loads one column's bias out of each 32.
        float biases[eights / 2] = {};
        if (p.bias.data) {
#pragma unroll
            for (int i = 0; i < eights / 2; ++i) {
                const int col = first_col_ + 32 * i + threadIdx.x % 32;
                biases[i] = load_float(p.bias, expert_, min(col, last));
            }
        }
#pragma unroll
        for (int e = 0; e < eights; ++e) {
            const auto four = *reinterpret_cast<const float4*>(factors + min(col_of(e), last & -4));
            const float own[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int n = 0; n < 4; ++n) {
                const float bias =
                    p.bias.data ? __shfl_sync(0xFFFFFFFF, biases[e / 2], col_of(e) + n) : 0;
#pragma unroll
                for (int token = 0; token < 2; ++token) {
                    float& sum = sums[8 * e + place_of(token, n)];
                    sum = fmaf(sum, own[n] * global * token_scales_[token], bias);
                }
            }
        }
    }

    /// y has one column for every `merged` of the product.
    template <class Store>
    TILEWRIGHT_DEVICE void store_fours(const Params& p, const float (&sums)[size], int merged,
                                       Store store) const {
#pragma unroll
        for (int token = 0; token < 2; ++token) {
            uint16_t* to = &p.y.at<uint16_t>(token_ + at<tokens>(0, 2 * token), col_of(0) / merged);
#pragma unroll
            for (int e = 0; e < eights; ++e) {
                const auto sum = [&](int n) { return sums[8 * e + place_of(token, n)]; };
                store(owns(token, col_of(e)), to + e * eight_cols / merged,
                      float4{sum(0), sum(1), sum(2), sum(3)});
            }
        }
    }

    /// Any epilogue, in a loop that holds one copy of its code. Registers cannot be indexed, so the
    /// sums move down after each eight.
    TILEWRIGHT_DEVICE void store_through(const Epilogue& epilogue, float (&sums)[size]) const {
#pragma unroll 1
        for (int e = 0; e < eights; ++e) {
#pragma unroll 1
            for (int i = 0; i < 4; ++i) {
                const int col = col_of(e) + i % 2 * 2;
                if (i < 2 ? owns(0, col) : owns(1, col))
                    epilogue(token_ + at<tokens>(0, i), col, sums[0], sums[4]);
#pragma unroll
                for (int j = 0; j < 7; ++j) sums[j] = sums[j + 1];
            }
#pragma unroll
            for (int j = 0; j < size - 8; ++j) sums[j] = sums[j + 8];
        }
    }

    int expert_, first_col_, token_, begin_, end_;
    bool owned_[2];
    float token_scales_[2];
};

template <class K>
class Upright {
    static constexpr MmaAtom atom = K::tile.atom();
    using Output = UprightOutput<K>;

public:
    using Sums = float[K::tile.sums()];

    TILEWRIGHT_DEVICE Upright(const Params& p, int group) : p_(p), reader_(p) {
        const int thread = threadIdx.x % group_threads, first = group * slab_rows;
        token_ = kept(first + at<Output::tokens>(thread, 0));
        // A lane names one row of a register's matrix.
        const int row = first + thread / 32 * 16 + thread % 16, k = thread / 16 % 2 * 16;
#pragma unroll
        for (int i = 0; i < chunk_steps; ++i)
            x_offsets_[i] = kept(byte_at<K::x_boxes>(row, k + i * step_depth, 0));
    }

    /// One slab is scaled and added while the tensor cores have the next.
    TILEWRIGHT_DEVICE void multiply(const Place& place, int steps, Sums& sums) {
        Output::prefetch(p_, place, place.tokens.first + token_);
        CRegisters<atom> parts[2] = {};
        Fragments x;
        reader_.wait();
        load_x(reader_, x);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            float scales[K::slabs][2];
            load_scales(scales);
            // Or ptxas puts those loads between the wgmmas, which then wait for them.
            if constexpr (K::scales_x) __syncwarp();
            issue(parts[0], x, 0);
#pragma unroll
            for (int slab = 0; slab < K::slabs; ++slab) {
                const bool is_last = slab + 1 == K::slabs;
                if (!is_last) {
                    issue(parts[(slab + 1) % 2], x, slab + 1);
                    wgmma_wait<1>();
                } else {
                    const Reader<K> next = reader_.ahead(step + 1 < steps);
                    next.wait();
                    wgmma_wait<0>();
                    load_x(next, x);
                }
                pin_registers(parts[slab % 2]);
#pragma unroll
                for (int i = 0; i < slab_sums; ++i) {
                    float& sum = sums[slab * slab_sums + i];
                    sum = fmaf(parts[slab % 2][i], scales[slab][i / 2 % 2], sum);
                }
                pin_registers(sums);
            }
            __syncwarp();
            reader_.advance();
            reader_.release_previous();
        }
    }

    TILEWRIGHT_DEVICE Output output(const Place& place, QuadRange quads) const {
        return Output(p_, place, place.tokens.first + token_, quads);
    }

private:
    static constexpr int slab_sums = K::tile.wgmma_sums(), step_depth = K::order.step_depth();
    static constexpr SharedLayout weights = operand_tile(K::tile.rows());

    using Fragments = uint32_t[chunk_steps][4];

    /// All slabs use this one copy of the warpgroup's tokens.
    TILEWRIGHT_DEVICE void load_x(const Reader<K>& stage, Fragments& x) const {
#pragma unroll
        for (int i = 0; i < chunk_steps; ++i)
            copy<"ldmatrix_x4"_copy>(x[i], shared_address(stage.x()) + x_offsets_[i]);
        pin_registers(x);
    }

    /// For each slab, of the thread's two tokens.
    TILEWRIGHT_DEVICE void load_scales(float (&scales)[K::slabs][2]) const {
#pragma unroll
        for (int i = 0; i < 2 * K::slabs; ++i) {
            scales[i / 2][i % 2] =
                !K::scales_x ? 1
                             : reader_.x_scales()[token_ + at<Output::tokens>(0, i % 2 * 2)] *
                                   reader_.weight_scales()[i / 2 * 4];
        }
        if constexpr (K::scales_x) pin_registers(scales);
    }

    TILEWRIGHT_DEVICE void issue(CRegisters<atom>& part, Fragments& x, int slab) const {
        const uint64_t w = aligned_descriptor<weights>(shared_address(reader_.weights()));
        pin_registers(part);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < chunk_steps; ++i) {
            wgmma<atom>(part, x[i],
                        w + advance_descriptor<weights>(0, slab * slab_rows, i * step_depth),
                        i > 0);
        }
        wgmma_commit();
    }

    const Params& p_;
    Reader<K> reader_;
    int token_;  ///< the thread's first in the tile
    int x_offsets_[chunk_steps];
};

}  // namespace tilewright::detail::sm90
