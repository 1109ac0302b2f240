// The mainloop for FP8 weights and many tokens, whose sums are promoted to fp32 after each stage.
// Nothing needs decoding, so both operands stay in shared memory, with the weights as wgmma's B. A
// thread then holds two tokens and reads two of x's scales, not 32.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/epilogue/scaling.cuh"
#include "tilewright/kernels/sm90/reader.cuh"

namespace tilewright::detail::sm90 {

/// Which thread of a warpgroup holds which element of its parts of 64 tokens by so many slabs:
/// [part][16 rows of w][2 rows, 1 apart][2 tokens][2 rows, 2 apart].
TILEWRIGHT_CONSTEXPR Partition x_as_a_accumulators(int parts, int slabs) {
    const int tokens = parts * slab_rows;
    const Layout c = wgmma_atom(slabs * slab_rows, DType::e4m3, Storage::shared).c_layout();
    const Layout rows = make_layout(weight_row_of_atom_row(), Layout(slabs, slab_rows));
    const Layout columns = composition(Layout(slabs * slab_rows, tokens), rows);
    const Layout part = composition(make_layout(Layout(slab_rows, 1), columns), c);
    return {make_layout(part.mode(0), make_layout(part.mode(1), Layout(parts, slab_rows))), tokens,
            slabs * slab_rows};
}

template <class K>
class MainloopFp8 {
    static constexpr MmaAtom atom = K::tile.atom();
    static constexpr int token_parts = K::tokens / (2 * slab_rows);

public:
    static constexpr Partition held = x_as_a_accumulators(token_parts, K::slabs);
    using Accumulator = float[K::tile.values()];
    using Scaling = TileScaling<held, K::scales_x ? Scaled::weights : Scaled::fp8>;

    TILEWRIGHT_DEVICE MainloopFp8(const Params& p, int group)
        : reader_(p, 0, group * held.rows * Tile::row_bytes),
          group_(group),
          token_(opaque(group * held.rows + at<Scaling::tokens>(threadIdx.x % group_threads, 0))) {}

    /// The warpgroup's part of a tile.
    TILEWRIGHT_DEVICE Place own(const Place& tile) const {
        return tile.from(group_ * held.rows, 0);
    }
    TILEWRIGHT_DEVICE float unit() const { return 1; }

    /// A warpgroup waits for each part of its accumulators, and scales and adds it while the tensor
    /// cores have the other warpgroup's. That leaves no time for anything else, so barriers and
    /// loads stand where it would only wait for its own wgmmas.
    template <class Find, class Load>
    TILEWRIGHT_DEVICE void multiply(Find, Load load_early, int steps, Accumulator& acc) {
        load_early();
        CRegisters<atom> sums = {};
        reader_.wait();
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            const Reader<K> next = reader_.ahead(step + 1 < steps);
#pragma unroll
            for (int first = 0; first < held.values(); first += part_values) {
                const int token = first / slab_values / K::slabs * slab_rows;
                const int slab = first / slab_values % K::slabs;
                issue(sums, token, slab);
                if (first == 0) reader_.release_previous(step > 0);
                float scales[part_values / slab_values][2];
#pragma unroll
                for (int i = 0; i < 2 * part_values / slab_values; ++i)
                    scales[i / 2][i % 2] = scale_of(token, i % 2, slab + i / 2);
                if constexpr (K::scales_x) pin_registers(scales);
                if (first + part_values == held.values()) next.wait();
                wgmma_wait<0>();
                pin_registers(sums);
#pragma unroll
                for (int i = 0; i < part_values; ++i) {
                    float& sum = acc[first + i];
                    sum = K::scales_x ? fmaf(sums[i], scales[i / slab_values][i / 2 % 2], sum)
                                      : sum + sums[i];
                }
                pin_registers(acc);
            }
            reader_ = next;
        }
        reader_.leave();
    }

private:
    static constexpr int part_values = K::tile.wgmma_values(), slab_values = slab_rows / 2;
    static constexpr SharedLayout weights = operand_tile(K::tile.rows());

    /// For one of the thread's two tokens in the part that starts at `first`. Slabs share their
    /// scale in twos, unless a tile has three.
    TILEWRIGHT_DEVICE float scale_of(int first, int token, int slab) const {
        if constexpr (!K::scales_x) return 1;
        return reader_.x_scales()[token_ + first + at<Scaling::tokens>(0, token * 2)] *
               reader_.weight_scales()[(K::slabs == 3 ? slab : slab / 2 * 2) * 4];
    }

    TILEWRIGHT_DEVICE void issue(CRegisters<atom>& sums, int token, int slab) const {
        constexpr int step_depth = K::order.step_depth();
        const uint64_t x = reader_.x_descriptor();
        const uint64_t w = reader_.weights_descriptor();
        pin_registers(sums);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < chunk_steps * step_depth; k += step_depth) {
            wgmma<atom>(sums, x + advance_descriptor<K::x_boxes>(0, token, k, 0),
                        w + advance_descriptor<weights>(0, slab * slab_rows, k), k > 0);
        }
        wgmma_commit();
    }

    Reader<K> reader_;
    int group_;
    int token_;  ///< the thread's first in the tile
};

}  // namespace tilewright::detail::sm90
