// The mainloop for FP8 weights and many tokens, whose sums are promoted to fp32 after each stage.
// Shared memory's bandwidth bounds these. Nothing needs decoding, so the weights can be wgmma's B
// operand as they lie, and a thread then holds two tokens and reads two of x's scales, not 32.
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
        : reader_(p, 0, group * held.rows * Tile::row_bytes), group_(group) {
        const int thread = threadIdx.x % group_threads, first = group * held.rows;
        token_ = opaque(first + at<Scaling::tokens>(thread, 0));
        const int own = SharedCopy<load_a, operand_slab>::offset({}, thread, 0);
        x_offset_ = opaque(own + byte_at<K::x_boxes>(first, 0, 0));
    }

    /// The warpgroup's part of a tile.
    TILEWRIGHT_DEVICE Place own(const Place& tile) const {
        return tile.from(group_ * held.rows, 0);
    }
    TILEWRIGHT_DEVICE float unit() const { return 1; }

    template <class Find, class Load>
    TILEWRIGHT_DEVICE void multiply(Find, Load, int steps, Accumulator& acc) {
        if constexpr (token_parts > 1) {
            multiply_by_tokens(steps, acc);
        } else {
            multiply_by_slabs(steps, acc);
        }
    }

private:
    /// Both operands stay in shared memory, and a wgmma is as wide as the tile. A warpgroup waits
    /// for each part, and scales and adds it while the tensor cores have the other warpgroup's.
    TILEWRIGHT_DEVICE void multiply_by_tokens(int steps, Accumulator& acc) {
        constexpr int count = K::tile.wgmma_values();
        CRegisters<atom> sums = {};
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            reader_.wait();
            const uint64_t x = reader_.x_descriptor();
            const uint64_t w = aligned_descriptor<weights>(shared_address(reader_.weights()));
#pragma unroll
            for (int part = 0; part < token_parts; ++part) {
                pin_registers(sums);
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < chunk_steps; ++i) {
                    wgmma<atom>(
                        sums,
                        x + advance_descriptor<K::x_boxes>(0, part * slab_rows, i * step_depth, 0),
                        w + advance_descriptor<weights>(0, 0, i * step_depth), i > 0);
                }
                wgmma_commit();
                // The tile's two slabs share their scale.
                float scales[] = {scale_of(part * slab_rows, 0, 0),
                                  scale_of(part * slab_rows, 1, 0)};
                if constexpr (K::scales_x) pin_registers(scales);
                wgmma_wait<0>();
                pin_registers(sums);
                if (part + 1 == token_parts) reader_.advance(), reader_.release_previous();
#pragma unroll
                for (int i = 0; i < count; ++i) {
                    float& sum = acc[part * count + i];
                    sum = K::scales_x ? fmaf(sums[i], scales[i / 2 % 2], sum) : sum + sums[i];
                }
                pin_registers(acc);
            }
        }
    }

    /// x goes into registers. One slab is scaled and added while the tensor cores have the next.
    TILEWRIGHT_DEVICE void multiply_by_slabs(int steps, Accumulator& acc) {
        CRegisters<atom> parts[2] = {};
        Operands x;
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
                for (int i = 0; i < slab_values; ++i) {
                    float& sum = acc[slab * slab_values + i];
                    sum = fmaf(parts[slab % 2][i], scales[slab][i / 2 % 2], sum);
                }
                pin_registers(acc);
            }
            __syncwarp();
            reader_.advance();
            reader_.release_previous();
        }
    }

    static constexpr int slab_values = K::tile.wgmma_values(), step_depth = K::order.step_depth();
    static constexpr SharedLayout weights = operand_tile(K::tile.rows());

    using Operands = uint32_t[chunk_steps][4];

    /// All slabs use this one copy of the warpgroup's tokens. The swizzle makes a move along K an
    /// exclusive or.
    TILEWRIGHT_DEVICE void load_x(const Reader<K>& stage, Operands& x) const {
        const uint32_t first = shared_address(stage.x()) + x_offset_;
#pragma unroll
        for (int i = 0; i < chunk_steps; ++i) copy<load_a.atom>(x[i], first ^ i * step_depth);
        pin_registers(x);
    }

    /// For one of the thread's two tokens in the part that starts at `first`.
    TILEWRIGHT_DEVICE float scale_of(int first, int token, int slab) const {
        if constexpr (!K::scales_x) return 1;
        return reader_.x_scales()[token_ + first + at<Scaling::tokens>(0, token * 2)] *
               reader_.weight_scales()[slab * 4];
    }

    TILEWRIGHT_DEVICE void load_scales(float (&scales)[K::slabs][2]) const {
#pragma unroll
        for (int i = 0; i < 2 * K::slabs; ++i) scales[i / 2][i % 2] = scale_of(0, i % 2, i / 2);
        if constexpr (K::scales_x) pin_registers(scales);
    }

    TILEWRIGHT_DEVICE void issue(CRegisters<atom>& part, Operands& x, int slab) const {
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

    Reader<K> reader_;
    int group_;
    int token_;  ///< the thread's first in the tile
    int x_offset_;
};

}  // namespace tilewright::detail::sm90
