// The mainloop for nearly every tile. It computes y's transpose, w x^T: only wgmma's A operand can
// come from registers, which is where weights are decoded, and B can be as narrow as 8 tokens.
// A warpgroup decodes half a chunk while the tensor cores multiply the half before it.
#pragma once

#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/slab/decode.cuh"
#include "tilewright/kernels/slab/output.cuh"
#include "tilewright/kernels/sm90/reader.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class Transposed {
    static constexpr MmaAtom atom = K::tile.atom();
    using Output = SlabOutput<atom, K::scales_x, K::scales_x || K::clustered>;

public:
    using Sums = CRegisters<atom>;

    TILEWRIGHT_DEVICE Transposed(const Params& p, int group)
        : p_(p),
          decoder_(make_decoder<K::order, atom.a>(p.w, shared + K::fold_table_at, consumers)),
          thread_(threadIdx.x % group_threads),
          slab_(group % K::slabs),
          depth_group_(depth_groups == 1 ? 0 : group / K::slabs),
          reader_(p, at<K::stage_weights>(slab_, depth_group_ * chunks),
                  depth_group_ * chunks * K::box_bytes) {}

    TILEWRIGHT_DEVICE void multiply(const Place& place, int steps, Sums& sums) {
        Output::prefetch(p_, place.tokens, place.first_slab + slab_, thread_);
        if constexpr (loads_early) scales_ = load_scales(place);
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
        return Output(p_, decoder_, own, place.first_slab + slab_, thread_,
                      loads_early ? scales_ : load_scales(place));
    }

private:
    static constexpr int consumers = K::tile.consumers(), depth_groups = K::tile.depth_groups;
    static constexpr int chunks = K::tile.group_chunks(), step_depth = K::order.step_depth();
    using Decoder = decltype(make_decoder<K::order, atom.a>(Weights{}, nullptr, 0));

    static constexpr bool loads_early = !K::tile.leaves_room() || K::tile.sums() <= 64;

    TILEWRIGHT_DEVICE auto load_scales(const Place& place) const {
        return Output::load_scales(p_, place.tokens, place.first_slab + slab_, thread_);
    }

    /// The tensor cores keep the sums, and never drain between stages. A warp is held up while its
    /// wgmmas start, so each wait and load stands a step ahead of what needs it.
    TILEWRIGHT_DEVICE void multiply_in_place(int steps, Sums& sums) {
        constexpr bool folds = K::order.folds();
        int scale_word = 0;
        if constexpr (folds) scale_word = kept(Decoder::scale_word(thread_));
        pin_registers(sums);
        reader_.wait_for_weights();
        decoder_.start(own_chunk(reader_, 0), thread_);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            // Both waits are here, as a branch among the halves makes ptxas serialize the wgmmas.
            const Reader<K> next = reader_.ahead(step + 1 < steps);
            reader_.wait_for_x();
            next.wait_for_weights();
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                const uint32_t* coming =
                    own_chunk(c + 1 < chunks ? reader_ : next, (c + 1) % chunks);
                const uint32_t coming_scales = folds ? coming[scale_word] : 0;
                HalfChunk first[1], second[1];
                wgmma_wait<1>();  // frees the registers of the half before last
                decoder_.decode(own_chunk(reader_, c), thread_, 0, first[0]);
                issue(sums, first, 2 * c, true);

                wgmma_wait<1>();
                if (c == 0) reader_.release_previous(step > 0);
                decoder_.decode(own_chunk(reader_, c), thread_, 1, second[0]);
                if constexpr (folds) {
                    decoder_.start(coming, thread_, coming_scales);
                } else {
                    decoder_.start(coming, thread_);
                }
                issue(sums, second, 2 * c + 1, true);
            }
            reader_ = next;
        }
        wgmma_wait<0>();
        pin_registers(sums);
        __syncwarp();
        reader_.advance();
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
                HalfChunk a[2];
                decoder_.start(own_chunk(reader_, c), thread_);
                decoder_.decode(own_chunk(reader_, c), thread_, 0, a[0]);
                decoder_.decode(own_chunk(reader_, c), thread_, 1, a[1]);
                issue(part, a, 2 * c, c > 0);
            }
            // Or ptxas puts the loads below between the wgmmas, which then wait for them.
            __syncwarp();
            const float w_scale = scales_w ? __uint_as_float(own_chunk(reader_, 0)[w_scale_at]) : 1;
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

    /// Multiplies so many halves of a chunk, from the stage's half `first` on.
    template <int halves>
    TILEWRIGHT_DEVICE void issue(Sums& sums, HalfChunk (&a)[halves], int first, bool accumulate) {
        const uint64_t x = reader_.x_descriptor();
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

    TILEWRIGHT_DEVICE const uint32_t* own_chunk(const Reader<K>& stage, int c) const {
        return reinterpret_cast<const uint32_t*>(stage.weights() + at<K::stage_weights>(0, c));
    }

    const Params& p_;
    Decoder decoder_;
    int thread_, slab_, depth_group_;
    Reader<K> reader_;
    typename Output::Scales scales_;
};

}  // namespace tilewright::detail::sm90
