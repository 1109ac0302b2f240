// The linear layer of GPUs without wgmma, for every M and format. Like Hopper's it computes y's
// transpose, w x^T, from the same slabs: weights are decoded in registers as mma.sync's A operand,
// and x comes through ldmatrix as B, which can be as narrow as 8 tokens.
//
// Every thread both fills a ring of stages (loader.cuh) and multiplies.
#pragma once

#include "tilewright/atom/mma_sync.cuh"
#include "tilewright/atom/tiled_mma.hpp"
#include "tilewright/kernels/slab/output.cuh"
#include "tilewright/kernels/slab/spread.cuh"
#include "tilewright/kernels/sm80/loader.cuh"
#include "tilewright/kernels/split_sum.cuh"

namespace tilewright::detail::sm80 {

extern __shared__ __align__(128) uint8_t shared[];

template <class K>
class Block {
public:
    TILEWRIGHT_DEVICE explicit Block(const Params& p)
        : p_(p),
          passes_(p, shared + K::decoder_at),
          decoder_(make_decoder<K::pairing>(p.w, shared + K::decoder_at, threads)),
          expert_tiles_(shared + K::expert_table_at, p.experts.count),
          x_lane_(computed_once(SharedCopy<load_x, x_box>::offset({}, threadIdx.x % 32, 0))) {}

    template <class Epilogue>
    TILEWRIGHT_DEVICE void run(const Epilogue& epilogue) {
        const Schedule& schedule = p_.schedule;
        Loader<K>::clear_x(shared);
        if (p_.experts.count > 0) {
            await_inputs();
            if (threadIdx.x < 32) expert_tiles_.fill(p_.experts, p_.m);
            __syncthreads();
            expert_tiles_.clear_other_rows(p_.y, p_.m, threadIdx.x / 32, threads / 32);
        }
        Segments segments(schedule, blockIdx.x);
        for (Work work; next(segments, work);) {
            const bool is_split = work.segment.end - work.segment.begin < schedule.steps;
            const WorkspaceSum<K::team_threads> total(schedule, work.segment.tile, p_.workspace);
            // Weights do not depend on the kernel before this one.
            if (overlaps) Loader<K>(p_, work).prefetch(min(own_chunks(work.segment), early_chunks));
            await_inputs();
            if (is_split && K::team() == 0) total.prepare();

            Sums sums = {};
            multiply(work, sums);
            add_up_teams(sums);
            if (K::team() == 0 && (!is_split || total.finish(sums))) store(work, sums, epilogue);
        }
    }

private:
    static constexpr bool overlaps = enabled<Feature::griddepcontrol>;
    static constexpr int early_chunks = 12;
    static constexpr int threads = K::teams * K::team_threads, slabs = K::group_slabs;

    /// A group's sums for one slab lie in its threads as those of this wgmma would.
    using Output = SlabOutput<wgmma_atom(K::tokens, K::atom.b, Storage::registers),
                              K::tile.pairing.scales_x()>;
    static constexpr int quads = Output::quads;
    using Sums = float[slabs * quads * 4];
    using Decoder = decltype(make_decoder<K::pairing>(Weights{}, nullptr, 0));

    /// One ldmatrix gives a warp one K step of this many quads.
    static constexpr int load_quads = lesser(quads, 2), operand_bits = K::order.operand_bits;
    static constexpr SharedLayout x_box = K::tile.x_box(operand_bits);
    static constexpr TiledCopy load_x{
        {CopyInstruction::ldmatrix, CopyForm::plain, 2 * load_quads},
        BlockMma<TiledMma{K::atom}, K::atom.m, load_quads * K::atom.n, K::atom.k>::b,
        operand_bits};
    using Operands = HalfChunk[slabs][2];

    static TILEWRIGHT_DEVICE void await_inputs() {
        if constexpr (overlaps) wait_for_prior_kernels();
    }

    /// A grouped schedule only bounds the tiles, since their number depends on the offsets.
    TILEWRIGHT_DEVICE bool next(Segments& segments, Work& work) const {
        if (!segments.next(p_.schedule, work.segment)) return false;
        const TilePosition position = p_.schedule.position(work.segment.tile);
        work.first_slab = position.row_tile * K::slabs;
        work.tokens = {position.token_tile * K::tokens, 0, p_.m, 0};
        if (p_.experts.count == 0) return true;
        work.tokens = expert_tiles_.find(position.token_tile);
        return position.token_tile < expert_tiles_.count();
    }

    /// The last step along K may have no chunk for this team.
    TILEWRIGHT_DEVICE int own_chunks(const Segment& segment) const {
        const int in_slab = ceil_div(uint32_t(K::slab_chunks(p_) - K::team()), K::teams);
        return min(segment.end, in_slab) - segment.begin;
    }

    TILEWRIGHT_DEVICE void multiply(const Work& work, Sums& sums) {
        if constexpr (K::pairing.spreads_by_blocks()) {
            if (passes_.goes_by_blocks()) return multiply_by_blocks(work, sums);
        }
        passes_.template run<slabs>(
            decoder_, work.tokens.expert, work.first_slab + K::own_slab(), sums, [&] {
                const int x_terms = K::pairing.takes_x_terms() ? p_.x_terms.count : 1;
                int term = 0;
#pragma unroll 1
                do {
                    for_each_stage(work, term, [&](const uint8_t* stage, int tokens) {
                        multiply_chunk(stage, tokens, sums);
                    });
                } while (++term < x_terms);
            });
    }

    /// The first turns of the loop only load.
    template <class MultiplyStage>
    TILEWRIGHT_DEVICE void for_each_stage(Work work, int x_term,
                                          MultiplyStage multiply_stage) const {
        // Or the loader's start is kept throughout each pass.
        pin_registers(work.first_slab);
        if constexpr (code_bits(K::order.format) == 6) pin_registers(work.segment.begin);
        Loader<K> loader(p_, work);
        loader.skip_x(x_term * p_.x_terms.pitch);
        constexpr int ahead = K::stages - 1;
        const int steps = warp_uniform(work.segment.end - work.segment.begin);
        const int chunks = warp_uniform(own_chunks(work.segment));
        const int tokens = warp_uniform(work.tokens.end - work.tokens.first);
        const uint32_t first = warp_uniform(shared_address(shared) + K::team() * K::team_bytes);
        const uint32_t last = first + ahead * K::stage_bytes;
#pragma unroll
        for (int s = 0; s < slabs; ++s)
            Output::prefetch(p_, work.tokens, work.first_slab + K::own_slab() + s,
                             K::group_thread());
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
    TILEWRIGHT_DEVICE void multiply_by_blocks(const Work& work, Sums& sums) const {
        BlockScales<K::order> scales[slabs];
#pragma unroll
        for (int s = 0; s < slabs; ++s)
            scales[s] = {p_, work.tokens.expert, work.first_slab + K::own_slab() + s};
        for_each_stage(work, 0, [&](const uint8_t* stage, int tokens) {
#pragma unroll 1
            for (int block = 0; block < scales[0].half_blocks; ++block) {
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    Operands a;
#pragma unroll
                    for (int s = 0; s < slabs; ++s) {
                        Decoder decoder = decoder_;
                        decoder.start(chunk_of(stage, s), K::group_thread());
                        decoder.keep_block(K::group_thread(), block);
                        decoder.decode(chunk_of(stage, s), K::group_thread(), half, a[s][half]);
                        scales[s].choose(chunk_of(stage, s), K::group_thread(), half, block);
                    }
#pragma unroll
                    for (int q = 0; q < quads; q += load_quads) {
                        // The branch also keeps ptxas from starting more sums than it has registers
                        // for.
                        if (q > 0 && q * Output::quad_tokens >= tokens) break;
                        float parts[slabs][4 * load_quads] = {};
                        multiply_step(stage, a, 2 * half, q, parts[0], load_quads);
                        multiply_step(stage, a, 2 * half + 1, q, parts[0], load_quads);
#pragma unroll
                        for (int s = 0; s < slabs; ++s)
                            scales[s].add(parts[s], sums + 4 * (s * quads + q));
                    }
                }
            }
        });
    }

    TILEWRIGHT_DEVICE void multiply_chunk(const uint8_t* stage, int tokens, Sums& sums) const {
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
            for (int q = 0; q < quads; q += load_quads) {
                // The branch also keeps ptxas from starting more sums than it has registers for.
                if (q > 0 && q % (K::scales_x && slabs * quads > 16 ? 2 : 4) == 0 &&
                    q * Output::quad_tokens >= tokens)
                    break;
                multiply_quads(stage, a, q, sums);
            }
        } else {
#pragma unroll
            for (int k = 0; k < chunk_steps; ++k) {
#pragma unroll
                for (int q = 0; q < quads; q += load_quads)
                    multiply_step(stage, a, k, q, sums + 4 * q, quads);
                // Or ptxas starts more loads than it has registers for.
                if constexpr (quads > 8) __syncwarp();
            }
        }
    }

    /// The whole chunk for one load's quads. To promote, it is summed alone, and then scaled and
    /// added in fp32.
    TILEWRIGHT_DEVICE void multiply_quads(const uint8_t* stage, const Operands& a, int first,
                                          Sums& sums) const {
        float parts[slabs][load_quads][4] = {};
#pragma unroll
        for (int k = 0; k < chunk_steps; ++k) {
            K::promotes ? multiply_step(stage, a, k, first, parts[0][0], load_quads)
                        : multiply_step(stage, a, k, first, sums + 4 * first, quads);
        }
#pragma unroll
        for (int i = 0; K::promotes && i < slabs * load_quads; ++i) {
            const int s = i / load_quads, q = first + i % load_quads;
            promote(stage, s, q, parts[s][q - first], sums + 4 * (s * quads + q));
        }
    }

    /// Step k of every slab, for the quads from `first` on. Slabs' sums are `slab_quads` apart.
    TILEWRIGHT_DEVICE void multiply_step(const uint8_t* stage, const Operands& a, int k, int first,
                                         float* sums, int slab_quads) const {
        BRegisters<K::atom> b[load_quads];
        // The swizzle makes a move along K an exclusive or.
        const uint32_t step = (shared_address(stage) + x_lane_) ^ byte_at<x_box>(0, k * K::atom.k);
        copy<load_x.atom>(reinterpret_cast<uint32_t(&)[2 * load_quads]>(b),
                          step + byte_at<x_box>(first * K::atom.n, 0));
#pragma unroll
        for (int i = 0; i < slabs * load_quads; ++i) {
            const int s = i / load_quads, q = i % load_quads;
            mma<K::atom>(reinterpret_cast<CRegisters<K::atom>&>(sums[4 * (s * slab_quads + q)]),
                         a[s][k / 2][k % 2], b[q]);
        }
    }

    static TILEWRIGHT_DEVICE const uint32_t* chunk_of(const uint8_t* stage, int slab) {
        return reinterpret_cast<const uint32_t*>(stage + K::weights_at +
                                                 (K::own_slab() + slab) * K::chunk_bytes);
    }

    TILEWRIGHT_DEVICE void promote(const uint8_t* stage, int slab, int quad, const float (&part)[4],
                                   float* sum) const {
        constexpr bool scales_w = info(K::order.format).scaling == Scaling::tile;
        constexpr int w_scale_at = K::order.code_words();
        const float w_scale = scales_w ? __uint_as_float(chunk_of(stage, slab)[w_scale_at]) : 1;
        float2 x_scales{1, 1};
        if (K::scales_x && (operand_bits == 8 || p_.x_tile_scales)) {
            const int token = at<Output::tokens>(K::group_thread(), 0) + quad * Output::quad_tokens;
            x_scales = *reinterpret_cast<const float2*>(stage + K::x_scales_at + 4 * token);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sum[i] = fmaf(part[i], (i % 2 ? x_scales.y : x_scales.x) * w_scale, sum[i]);
    }

    /// Into the first team's sums, through the ring, which is idle by now.
    static TILEWRIGHT_DEVICE void add_up_teams(Sums& sums) {
        if constexpr (K::teams > 1) {
            const auto slot = [](int team, int quad) -> float4& {
                const int row = (team - 1) * slabs * quads + quad;
                return reinterpret_cast<float4*>(shared)[row * K::team_threads + K::team_thread()];
            };
            __syncthreads();
#pragma unroll
            for (int q = 0; q < slabs * quads; ++q) {
                if (K::team() > 0) slot(K::team(), q) = quad_of(sums, q);
            }
            __syncthreads();
            if (K::team() > 0) return;
#pragma unroll
            for (int i = slabs * quads; i < K::teams * slabs * quads; ++i)
                add_quad(sums, i % (slabs * quads), slot(i / (slabs * quads), i % (slabs * quads)));
        }
    }

    /// In a loop that holds one copy of the epilogue, so the sums move down after each slab.
    template <class Epilogue>
    TILEWRIGHT_DEVICE void store(const Work& work, Sums& sums, const Epilogue& epilogue) const {
#pragma unroll 1
        for (int s = 0; s < slabs; ++s) {
            const int slab = work.first_slab + K::own_slab() + s;
            Output(p_, decoder_, work.tokens, slab, K::group_thread(),
                   Output::load_scales(p_, work.tokens, slab, K::group_thread()))
                .store(p_, epilogue, reinterpret_cast<float(&)[quads * 4]>(sums));
#pragma unroll
            for (int i = quads * 4; i < slabs * quads * 4; ++i) sums[i - quads * 4] = sums[i];
        }
    }

    const Params& p_;
    Passes<K::pairing> passes_;
    Decoder decoder_;
    ExpertTiles<K::tokens, 1> expert_tiles_;
    uint32_t x_lane_;  ///< what this lane points ldmatrix at, in the first quads and step
};

/// `epilogue(token, col, first, second)` gets each pair of columns, unless p.finish has a shorter
/// way.
template <class K, class Epilogue>
__global__ __launch_bounds__(K::tile.threads(), K::tile.sm_blocks) void linear_kernel(
    const __grid_constant__ Params p, const __grid_constant__ Epilogue epilogue) {
    if constexpr (enabled<Feature::griddepcontrol>) launch_dependents();
    Block<K>(p).run(epilogue);
}

}  // namespace tilewright::detail::sm80
