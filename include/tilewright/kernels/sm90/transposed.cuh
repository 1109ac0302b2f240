// The mainloop for nearly every tile. It computes y's transpose, w x^T: only wgmma's A operand can
// come from registers, which is where weights are decoded, and B can be as narrow as 8 tokens.
// A warpgroup decodes half a chunk while the tensor cores multiply the half before it.
#pragma once

#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/slab/decode.cuh"
#include "tilewright/kernels/slab/output.cuh"
#include "tilewright/kernels/sm90/block.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class Transposed {
    static constexpr MmaAtom atom = K::tile.atom();
    using Output = SlabOutput<atom, K::scales_x, K::scales_x || K::clustered>;

public:
    using Sums = CRegisters<atom>;

    TILEWRIGHT_DEVICE Transposed(const Params& p, int group)
        : p_(p),
          reader_(p),
          decoder_(make_decoder<K::order, atom.a>(p.w, shared + K::fold_table_at, consumers)),
          thread_(threadIdx.x % group_threads),
          slab_(group % K::slabs),
          depth_group_(depth_groups == 1 ? 0 : group / K::slabs) {}

    TILEWRIGHT_DEVICE void multiply(const Place& place, int steps, Sums& sums) {
        Output::prefetch(p_, place.tokens, place.first_slab + slab_, thread_);
        if constexpr (K::tile.pairing.promotes) {
            multiply_promoting(steps, sums);
        } else {
            multiply_in_place(steps, sums);
        }
    }

    /// What stores those quads of a thread's sums.
    TILEWRIGHT_DEVICE Output output(const Place& place, QuadRange quads) const {
        TokenRange own = place.tokens;
        if constexpr (K::clustered) {
            own.begin = own.first + quads.begin * Output::quad_tokens;
            own.end = min(own.end, own.first + quads.end * Output::quad_tokens);
        }
        return Output(p_, decoder_, own, place.first_slab + slab_, thread_);
    }

private:
    static constexpr int consumers = K::tile.consumers(), depth_groups = K::tile.depth_groups;
    static constexpr int chunks = K::tile.group_chunks(), step_depth = K::order.step_depth();
    /// Unless it is fenced in, ptxas decodes further ahead, which takes more registers.
    static constexpr bool decodes_ahead = K::tokens != 64 || K::clustered;
    using Decoder = decltype(make_decoder<K::order, atom.a>(Weights{}, nullptr, 0));

    /// The tensor cores keep the sums, and never drain between stages. Each chunk starts to load
    /// while the one before it is multiplied.
    TILEWRIGHT_DEVICE void multiply_in_place(int steps, Sums& sums) {
        pin_registers(sums);
        reader_.wait();
        decoder_.start(own_chunk(0), thread_);
#pragma unroll 1
        for (int step = 0;;) {
#pragma unroll
            for (int half = 0; half < 2 * chunks; ++half) {
                if (half > 0 && half % 2 == 0) decoder_.start(own_chunk(half / 2), thread_);
                // Frees the registers of the half before last.
                if (half > 0 || decodes_ahead) wgmma_wait<1>();
                if (half == 2 && !decodes_ahead) __syncwarp();
                if (half == 1) reader_.release_previous(step > 0);
                issue<1>(sums, half, true);
            }
            reader_.advance();
            if (++step == steps) break;
            reader_.wait();
            decoder_.start(own_chunk(0), thread_);
            if (!decodes_ahead) wgmma_wait<1>();
        }
        wgmma_wait<0>();
        pin_registers(sums);
        reader_.release_previous();
    }

    /// Each stage is summed alone, and then scaled and added in fp32. Meanwhile the other
    /// warpgroups have the tensor cores.
    TILEWRIGHT_DEVICE void multiply_promoting(int steps, Sums& sums) {
        constexpr bool scales_w = info(K::order.format).scaling == Scaling::tile;
        constexpr int w_scale_at = K::order.code_words();
        Sums part = {};
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            pin_registers(part);
            reader_.wait();
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                decoder_.start(own_chunk(c), thread_);
                issue<2>(part, 2 * c, c > 0);
            }
            // Or ptxas puts the loads below between the wgmmas, which then wait for them.
            __syncwarp();
            const float w_scale = scales_w ? __uint_as_float(own_chunk(0)[w_scale_at]) : 1;
            const float* x_scales =
                reader_.x_scales() + depth_group_ * K::tokens + at<Output::tokens>(thread_, 0);
            float scales[Output::quads][2];
#pragma unroll
            for (int q = 0; q < Output::quads; ++q) {
                float2 own{1, 1};
                if constexpr (K::scales_x)
                    own = *reinterpret_cast<const float2*>(x_scales + q * Output::quad_tokens);
                scales[q][0] = own.x * w_scale;
                scales[q][1] = own.y * w_scale;
            }
            if constexpr (K::scales_x) pin_registers(scales);
            wgmma_wait<0>();
            pin_registers(part);
            __syncwarp();
            reader_.advance();
            reader_.release_previous();
#pragma unroll
            for (int i = 0; i < 4 * Output::quads; ++i) {
                sums[i] = fmaf(part[i], scales[i / 4][i % 2], sums[i]);
            }
        }
    }

    /// Decodes and multiplies so many halves of a chunk, from the stage's half `first` on.
    template <int halves>
    TILEWRIGHT_DEVICE void issue(Sums& sums, int first, bool accumulate) {
        const uint64_t x = reader_.x(matrix_descriptor<K::x_boxes>(
            shared_address(shared) + K::x_at + depth_group_ * chunks * K::box_bytes));
        HalfChunk a[halves];
#pragma unroll
        for (int i = 0; i < halves; ++i)
            decoder_.decode(own_chunk(first / 2), thread_, first % 2 + i, a[i]);
        pin_registers(a);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * halves; ++i) {
            const int k = (first % 2 * 2 + i) * step_depth;
            wgmma<atom>(sums, a[i / 2][i % 2],
                        x + advance_descriptor<K::x_boxes>(0, 0, k, first / 2),
                        accumulate || i > 0);
        }
        wgmma_commit();
    }

    TILEWRIGHT_DEVICE const uint32_t* own_chunk(int c) const {
        return reinterpret_cast<const uint32_t*>(
            reader_.weights() + at<K::stage_weights>(slab_, depth_group_ * chunks) +
            at<K::stage_weights>(0, c));
    }

    const Params& p_;
    Reader<K> reader_;
    Decoder decoder_;
    int thread_, slab_, depth_group_;
};

}  // namespace tilewright::detail::sm90
