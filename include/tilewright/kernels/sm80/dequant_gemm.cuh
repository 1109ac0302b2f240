// The linear layer of GPUs without wgmma, for every M and format. Like Hopper's it computes y's
// transpose, w x^T, from the same slabs: weights are decoded in registers as mma.sync's A operand,
// and x comes through ldmatrix as B, which can be as narrow as 8 tokens.
//
//   every warp -- cp.async --> ring of stages --> the same warps, in groups of 4 for each K slice
//   shared memory: [stage][K slice][x | a chunk of each slab | x's scales], decoder, experts
//   accumulators:  [slab][8 tokens][2 rows of w][2 tokens]
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/mma_sync.cuh"
#include "tilewright/atom/tiled_mma.hpp"
#include "tilewright/kernels/dequant/spread.cuh"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"
#include "tilewright/kernels/sm80/loader.cuh"

namespace tilewright::detail::sm80 {

extern __shared__ __align__(128) uint8_t shared[];

template <class K>
class Cta {
public:
    TILEWRIGHT_DEVICE explicit Cta(const Params& p)
        : p_(p),
          passes_(p, shared + K::decoder_at),
          decoder_(make_decoder<K::types>(p.w, shared + K::decoder_at, threads)),
          places_(p, shared + K::expert_table_at),
          x_lane_(opaque(SharedCopy<load_x, x_box>::offset({}, threadIdx.x % 32, 0))) {}

    template <class Function>
    TILEWRIGHT_DEVICE void run(const Function& function) {
        const Schedule& schedule = p_.schedule;

        if (places_.has_experts()) {
            wait_for_prior_kernels();
            if (threadIdx.x < 32) places_.fill();
            __syncthreads();
            places_.clear_other_rows(threadIdx.x / 32, threads / 32);
        }
        Segments segments(schedule, blockIdx.x);
        for (Work work; places_.next(segments, work.segment, work.place);) {
            const bool is_split = work.segment.end - work.segment.begin < schedule.steps;
            const StreamKReduce<K::slice_threads> total(schedule, work.segment.tile, p_.workspace);
            // Weights do not depend on the kernel before this one.
            if constexpr (enabled<Feature::griddepcontrol>) {
                Loader<K>(p_, tile_place(work), work.segment.begin)
                    .prefetch(min(own_chunks(work.segment), early_chunks));
            }
            wait_for_prior_kernels();
            if (is_split && K::k_slice() == 0) total.prepare();

            Accumulator acc = {};
            multiply(work, acc);
            Scaling scaling;
            if constexpr (loads_early) scaling.load_scales(p_, own_place(work, 0));
            add_up_slices(acc);
            if (K::k_slice() == 0 && (!is_split || total.finish(acc)))
                store(work, acc, scaling, function);
        }
    }

private:
    static constexpr int early_chunks = 12;
    static constexpr int threads = K::k_slices * K::slice_threads, slabs = K::group_slabs;

    /// Whether the scales arrive while the parts of K are added up, which a short call gains by.
    static constexpr bool loads_early = K::tokens <= 8;

    struct Work {
        Segment segment;
        Place place;
    };

    /// A group's accumulators for one slab lie in its threads as those of a wgmma would.
    static constexpr Partition held = slab_accumulators(K::tokens);
    static constexpr bool has_x_scales = K::atom.b == DType::e4m3 && !K::scales_x;
    using Scaling = TileScaling<held, has_x_scales ? Scaled::fp8 : Scaled::weights>;
    static constexpr int n_tiles = K::tokens / K::atom.n;
    using Accumulator = float[slabs * n_tiles * 4];
    using Decoder = DecoderOf<K::types>;

    static constexpr int mma_steps = K::chunk_depth / K::atom.k,
                         b_words = 2 * chunk_steps / mma_steps;
    /// One ldmatrix gives a warp one K step of this many n tiles, of 8 tokens each.
    static constexpr int load_tiles = lesser(n_tiles, 4 / b_words),
                         operand_bits = K::order.operand_bits;
    static constexpr SharedLayout x_box = K::tile.x_box(operand_bits);
    static constexpr TiledCopy load_x{
        {CopyInstruction::ldmatrix, CopyForm::plain, b_words* load_tiles},
        BlockMma<TiledMma{K::atom}, K::atom.m, load_tiles * K::atom.n, K::atom.k>::b,
        operand_bits};
    using Operands = HalfChunk[slabs][2];

    /// What comes from the experts' table would take registers throughout the mainloop, so it is
    /// looked up again, unless the mainloop has none for that either, or has enough.
    TILEWRIGHT_DEVICE Place tile_place(const Work& work) const {
        if constexpr (K::promotes || K::tokens <= 8) return work.place;
        return places_.place_of(work.place.token_tile,
                                uint32_t(work.place.row) / (K::slabs * slab_rows));
    }
    /// The place of one of the group's slabs.
    TILEWRIGHT_DEVICE Place own_place(const Work& work, int slab) const {
        return tile_place(work).from(0, (K::own_slab() + slab) * slab_rows);
    }

    /// The last step along K may have no chunk for this K slice.
    TILEWRIGHT_DEVICE int own_chunks(const Segment& segment) const {
        const int in_slab = ceil_div(uint32_t(K::slab_chunks(p_) - K::k_slice()), K::k_slices);
        return min(segment.end, in_slab) - segment.begin;
    }

    TILEWRIGHT_DEVICE void multiply(const Work& work, Accumulator& acc) {
        if constexpr (K::types.spreads_by_blocks()) {
            if (passes_.goes_by_blocks()) return multiply_by_blocks(work, acc);
        }
        const auto place = [&] { return own_place(work, 0); };
        passes_.template run<slabs>(decoder_, place, acc, [&] {
            const int x_terms = K::types.takes_x_terms() ? p_.x_terms.count : 1;
            int term = 0;
#pragma unroll 1
            do {
                for_each_stage(work, term, [&](const uint8_t* stage, int tokens) {
                    multiply_chunk(stage, tokens, acc);
                });
            } while (++term < x_terms);
        });
    }

    /// The first turns of the loop only load.
    template <class MultiplyStage>
    TILEWRIGHT_DEVICE void for_each_stage(Work work, int x_term,
                                          MultiplyStage multiply_stage) const {
        // Or the loader's start is kept throughout each pass.
        pin_registers(work.place.row);
        pin_registers(work.segment.begin);
        work.place = tile_place(work);
        Loader<K> loader(p_, work.place, work.segment.begin, x_term);
        constexpr int ahead = K::stages - 1;
        const int steps = warp_uniform(work.segment.end - work.segment.begin);
        const int chunks = warp_uniform(own_chunks(work.segment));
        const int tokens = warp_uniform(work.place.end - work.place.token);
        const uint32_t first = warp_uniform(shared_address(shared) + K::k_slice() * K::slice_bytes);
        const uint32_t last = first + ahead * K::stage_bytes;
#pragma unroll
        for (int s = 0; s < slabs; ++s)
            Scaling::prefetch(p_, work.place.from(0, (K::own_slab() + s) * slab_rows));
        uint32_t stage = first;
#pragma unroll 1
        for (int step = -ahead; step < steps; ++step) {
            cp_async_wait<ahead - 1>();
            __syncthreads();  // this step's stage is full, and everyone has read the one before
            if (step + ahead < chunks) loader.load(stage);
            cp_async_commit();
            stage = stage == last ? first : stage + K::stage_bytes;
            if (uint32_t(step) < uint32_t(chunks))
                multiply_stage(shared_pointer<uint8_t>(stage), tokens);
        }
    }

    /// For widely spread scales; see spread.cuh.
    TILEWRIGHT_DEVICE void multiply_by_blocks(const Work& work, Accumulator& acc) const {
        BlockScales<K::types> scales[slabs];
#pragma unroll
        for (int s = 0; s < slabs; ++s) scales[s] = {p_, own_place(work, s)};
        for_each_stage(work, 0, [&](const uint8_t* stage, int tokens) {
#pragma unroll 1
            for (int block = 0; block < scales[0].half_blocks; ++block) {
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    Operands a;
#pragma unroll
                    for (int s = 0; s < slabs; ++s) {
                        __syncwarp();  // or ptxas decodes more at once than it has registers for
                        Decoder decoder = decoder_;
                        decoder.start(chunk_of(stage, s), K::group_thread());
                        decoder.keep_block(K::group_thread(), block);
                        decoder.decode(chunk_of(stage, s), K::group_thread(), half, a[s][half]);
                        scales[s].choose(chunk_of(stage, s), K::group_thread(), half, block);
                    }
#pragma unroll
                    for (int q = 0; q < n_tiles; q += load_tiles) {
                        // The branch also keeps ptxas from starting more sums than it has registers
                        // for.
                        if (q > 0 && q * K::atom.n >= tokens) break;
                        float parts[slabs][4 * load_tiles] = {};
                        multiply_step(stage, a, 2 * half, q, parts[0], load_tiles);
                        multiply_step(stage, a, 2 * half + 1, q, parts[0], load_tiles);
#pragma unroll
                        for (int s = 0; s < slabs; ++s)
                            scales[s].add(parts[s], acc + 4 * (s * n_tiles + q));
                    }
                }
            }
        });
    }

    TILEWRIGHT_DEVICE void multiply_chunk(const uint8_t* stage, int tokens,
                                          Accumulator& acc) const {
        Operands a;
#pragma unroll
        for (int s = 0; s < slabs; ++s) {
            Decoder decoder = decoder_;
            decoder.start(chunk_of(stage, s), K::group_thread());
            decoder.decode(chunk_of(stage, s), K::group_thread(), 0, a[s][0]);
            decoder.decode(chunk_of(stage, s), K::group_thread(), 1, a[s][1]);
        }
        if constexpr (K::promotes || operand_bits == 8) {
#pragma unroll
            for (int q = 0; q < n_tiles; q += load_tiles) {
                // The branch also keeps ptxas from starting more sums than it has registers for.
                if (q > 0 && q % (K::scales_x && slabs * n_tiles > 16 ? 2 : 4) == 0 &&
                    q * K::atom.n >= tokens)
                    break;
                multiply_tiles(stage, a, q, acc);
            }
        } else {
#pragma unroll
            for (int k = 0; k < mma_steps; ++k) {
#pragma unroll
                for (int q = 0; q < n_tiles; q += load_tiles)
                    multiply_step(stage, a, k, q, acc + 4 * q, n_tiles);
                // Or ptxas starts more loads than it has registers for.
                if constexpr (n_tiles > 8) __syncwarp();
            }
        }
    }

    /// The whole chunk for one load's n tiles. To promote, it is summed alone, and then scaled and
    /// added in fp32.
    TILEWRIGHT_DEVICE void multiply_tiles(const uint8_t* stage, const Operands& a, int first,
                                          Accumulator& acc) const {
        float parts[slabs][load_tiles][4] = {};
#pragma unroll
        for (int k = 0; k < mma_steps; ++k) {
            K::promotes ? multiply_step(stage, a, k, first, parts[0][0], load_tiles)
                        : multiply_step(stage, a, k, first, acc + 4 * first, n_tiles);
        }
#pragma unroll
        for (int i = 0; K::promotes && i < slabs * load_tiles; ++i) {
            const int s = i / load_tiles, q = first + i % load_tiles;
            promote(stage, s, q, parts[s][q - first], acc + 4 * (s * n_tiles + q));
        }
    }

    /// Step k of every slab, for the n tiles from `first` on. Slabs' sums are `slab_tiles` apart.
    TILEWRIGHT_DEVICE void multiply_step(const uint8_t* stage, const Operands& a, int k, int first,
                                         float* acc, int slab_tiles) const {
        BRegisters<K::atom> b[load_tiles];
        // The swizzle makes a move along K an exclusive or.
        const uint32_t step = (shared_address(stage) + x_lane_) ^ byte_at<x_box>(0, k * K::atom.k);
        copy<load_x.atom>(reinterpret_cast<uint32_t(&)[b_words * load_tiles]>(b),
                          step + byte_at<x_box>(first * K::atom.n, 0));
#pragma unroll
        for (int i = 0; i < slabs * load_tiles; ++i) {
            const int s = i / load_tiles, q = i % load_tiles;
            auto& sums = reinterpret_cast<CRegisters<K::atom>&>(acc[4 * (s * slab_tiles + q)]);
            if constexpr (K::types.sparse) {
                plain_mma<K::atom>(sums, a[s][k][0], b[q], SparseMetadata<>{a[s][k][1][0]});
            } else {
                plain_mma<K::atom>(sums, a[s][k / 2][k % 2], b[q]);
            }
        }
    }

    static TILEWRIGHT_DEVICE const uint32_t* chunk_of(const uint8_t* stage, int slab) {
        return reinterpret_cast<const uint32_t*>(stage + K::weights_at +
                                                 (K::own_slab() + slab) * K::chunk_bytes);
    }

    TILEWRIGHT_DEVICE void promote(const uint8_t* stage, int slab, int n_tile,
                                   const float (&part)[4], float* sum) const {
        constexpr bool scales_w = K::types.has_tile_scales();
        constexpr int w_scale_at = K::order.code_words();
        const float w_scale = scales_w ? __uint_as_float(chunk_of(stage, slab)[w_scale_at]) : 1;
        float2 x_scales{1, 1};
        if (K::scales_x && (operand_bits == 8 || p_.x_tile_scales.data)) {
            const int token = at<Scaling::tokens>(K::group_thread(), 0) + n_tile * K::atom.n;
            x_scales = *reinterpret_cast<const float2*>(stage + K::x_scales_at + 4 * token);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sum[i] = fmaf(part[i], (i % 2 ? x_scales.y : x_scales.x) * w_scale, sum[i]);
    }

    /// Into the first K slice's accumulators, through the ring, which is idle by now.
    static TILEWRIGHT_DEVICE void add_up_slices(Accumulator& acc) {
        if constexpr (K::k_slices > 1) {
            const auto slot = [](int k_slice, int n_tile) -> float4& {
                const int row = (k_slice - 1) * slabs * n_tiles + n_tile;
                return reinterpret_cast<float4*>(
                    shared)[row * K::slice_threads + K::slice_thread()];
            };
            __syncthreads();
#pragma unroll
            for (int q = 0; q < slabs * n_tiles; ++q) {
                if (K::k_slice() > 0) slot(K::k_slice(), q) = vector_of(acc, q);
            }
            __syncthreads();
            if (K::k_slice() > 0) return;
#pragma unroll
            for (int i = slabs * n_tiles; i < K::k_slices * slabs * n_tiles; ++i)
                add_vector(acc, i % (slabs * n_tiles),
                           slot(i / (slabs * n_tiles), i % (slabs * n_tiles)));
        }
    }

    /// In a loop that holds one copy of the epilogue, so the accumulators move down after each
    /// slab.
    template <class Function>
    TILEWRIGHT_DEVICE void store(const Work& work, Accumulator& acc, Scaling& scaling,
                                 const Function& function) const {
#pragma unroll 1
        for (int s = 0; s < slabs; ++s) {
            const Place place = own_place(work, s);
            if constexpr (!loads_early) scaling.load_scales(p_, place);
            scaling.load_rest(p_, place);
            scaling.combine(p_, passes_.unit());
            TileStore < held, false,
                K::blocks_per_sm<4 ? 64 : 8>(p_, place)(
                    reinterpret_cast<Fragment<float, held>&>(acc), scaling, function);
#pragma unroll
            for (int i = n_tiles * 4; i < slabs * n_tiles * 4; ++i) acc[i - n_tiles * 4] = acc[i];
        }
    }

    const Params& p_;
    Passes<K::types> passes_;
    Decoder decoder_;
    Places<K::tokens, K::slabs * slab_rows, Groups::experts> places_;
    uint32_t x_lane_;  ///< what this lane points ldmatrix at, in the first n tiles and step
};

template <class K, class Function>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, const Function& function) {
    launch_dependents();
    Cta<K>(p).run(function);
}

}  // namespace tilewright::detail::sm80
