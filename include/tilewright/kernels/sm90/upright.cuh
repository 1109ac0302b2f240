// The mainloop for FP8 weights and many tokens, whose sums are promoted to fp32 after each stage.
// Shared memory's bandwidth bounds these. Nothing needs decoding, so the weights can be wgmma's B
// operand as they lie, and a thread then holds two tokens and reads two of x's scales, not 32.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/sm90/block.cuh"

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
    static constexpr int size = K::tile.sums(), part_size = K::tile.wgmma_sums();
    static constexpr MmaAtom atom = K::tile.atom();
    using Output = UprightOutput<K>;

public:
    using Sums = float[size];

    TILEWRIGHT_DEVICE Upright(const Params& p, int group) : p_(p), reader_(p), group_(group) {}

    /// While one warpgroup scales and adds, the other has the tensor cores. Barriers make them take
    /// turns, or they would fall into step and both leave the tensor cores idle at once.
    TILEWRIGHT_DEVICE void multiply(const Place& place, int steps, Sums& sums) {
        Output::prefetch(p_, place, place.tokens.first + token());
        const uint64_t first_x = advance_descriptor<K::x_boxes>(
            matrix_descriptor<K::x_boxes>(shared_address(shared) + K::x_at), group_ * atom.m, 0, 0);
        CRegisters<atom> part = {};
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            const uint64_t x = reader_.x(first_x);
            const uint64_t w = matrix_descriptor<weights>(shared_address(reader_.weights()));
            reader_.wait();
#pragma unroll
            for (int first = 0; first < size; first += part_size) {
                float scales[part_slabs][2];
                load_scales(first / slab_sums, scales);
                const bool is_last = first + part_size == size;
                pin_registers(part);
                if (group_ == 1 || step + first > 0) sync_threads(turn + group_, 2 * group_threads);
                wgmma_fence();
#pragma unroll
                for (int k = 0; k < depth; k += atom_depth) {
                    wgmma<atom>(part, x + advance_descriptor<K::x_boxes>(0, 0, k, 0),
                                w + advance_descriptor<weights>(0, 2 * first, k), k > 0);
                }
                wgmma_commit();
                if (group_ == 0 || !is_last || step + 1 < steps)
                    arrive_threads(turn + 1 - group_, 2 * group_threads);
                wgmma_wait<0>();
                pin_registers(part);
                if constexpr (K::scales_x) pin_registers(scales);
                __syncwarp();
                if (is_last) {
                    reader_.advance();
                    reader_.release_previous();
                }
#pragma unroll
                for (int i = 0; i < part_size; ++i) {
                    sums[first + i] =
                        fmaf(part[i], scales[i / slab_sums][i / 2 % 2], sums[first + i]);
                }
                pin_registers(sums);
            }
        }
    }

    TILEWRIGHT_DEVICE Output output(const Place& place, QuadRange quads) const {
        return Output(p_, place, place.tokens.first + token(), quads);
    }

private:
    static constexpr int turn = 2;  ///< the first warpgroup's barrier
    static constexpr int depth = K::order.chunk_depth(), atom_depth = atom.k;
    static constexpr int slab_sums = size / K::slabs, part_slabs = part_size / slab_sums;
    static constexpr SharedLayout weights = operand_tile(K::tile.rows());

    /// The thread's first in the tile.
    TILEWRIGHT_DEVICE int token() const {
        return group_ * slab_rows + at<Output::tokens>(threadIdx.x % group_threads, 0);
    }

    TILEWRIGHT_DEVICE void load_scales(int first_slab, float (&scales)[part_slabs][2]) const {
#pragma unroll
        for (int i = 0; i < 2 * part_slabs; ++i) {
            scales[i / 2][i % 2] =
                !K::scales_x ? 1
                             : reader_.x_scales()[token() + at<Output::tokens>(0, i % 2 * 2)] *
                                   reader_.weight_scales()[4 * (first_slab + i / 2)];
        }
    }

    const Params& p_;
    Reader<K> reader_;
    int group_;
};

}  // namespace tilewright::detail::sm90
