// The linear layer of sm_100 and sm_110, for weights that the tensor cores do not take as they are
// stored. It reads the slabs of the other GPUs, and computes y's transpose on one CTA or a pair.
//
//   a loader warp -- bulk copies --> ring of weights --> 1 or 2 decoder warpgroups
//                                      -- tcgen05.st --> ring of operands in tensor memory --+
//   a loader warp -- TMA ----------> ring of x ----------------------------------------------+
//     --> a multiplier warp in the first CTA -- tcgen05.mma --> 1 or 2 accumulators
//     -- tcgen05.ld --> 2 or 1 writer warpgroups --> split-K sum through the workspace --> y
//   shared memory: barriers, decoder, [stage][chunk] x, [stage][slab][chunk] weights, experts
#pragma once

#include "tilewright/atom/tcgen05.cuh"
#include "tilewright/kernels/sm100/dequant_writer.cuh"

namespace tilewright::detail::sm100_dequant {

/// Starts while the kernel before this one still runs.
template <class K>
TILEWRIGHT_DEVICE void load_weights(const Cta<K>& cta) {
    const Params& p = cta.p;
    // Weights that are read once should not push x out of L2.
    const bool read_once = p.m <= K::tokens * max(p.experts.count, 1);
    const CachePolicy policy = read_once ? CachePolicy::evict_first() : CachePolicy::normal();
    RingCursor cursor;
    cta.for_each_pass([&](const Place& place, Segment segment, int) {
        const uint32_t* const slabs[] = {cta.packed_slab(place, 0), cta.packed_slab(place, 1)};
        cta.for_each_step(segment, [&](int step, int, bool) {
            cta.weights.wait_free(cursor);
            if (elect_one()) {
                const Mbarrier full = cta.weights.full(cursor.stage);
                fence_async_proxy();  // the decoders have read the stage with ordinary loads
                full.arrive_expecting(K::weight_bytes);
#pragma unroll
                for (int i = 0; i < block_slabs * K::chunks; ++i) {
                    const int slab = i / K::chunks, chunk = i % K::chunks;
                    bulk_load(shared_address(shared) + cta.chunk_at(cursor, slab, chunk),
                              slabs[slab] + cta.packed_chunk(step * K::chunks + chunk),
                              K::chunk_bytes, full, policy);
                }
            }
            __syncwarp();
            cta.weights.advance(cursor);
        });
    });
}

template <class K>
TILEWRIGHT_DEVICE void load_x(const Cta<K>& cta) {
    const Params& p = cta.p;
    if (elect_one()) prefetch(p.x_map);
    __syncwarp();
    wait_for_prior_kernels();
    RingCursor cursor;
    cta.for_each_pass([&](const Place& place, Segment segment, int) {
        const int token = warp_uniform(place.token) + cta.rank * (K::tokens / K::cluster_size);
        cta.for_each_step(segment, [&](int step, int term, bool) {
            cta.x.wait_free(cursor);
            if (elect_one()) {
                const Mbarrier full = sm100::expect_at_leader<K::cluster_size>(
                    cta.x.full(cursor.stage), K::cluster_size * K::x_bytes);
#pragma unroll
                for (int chunk = 0; chunk < K::chunks; ++chunk) {
                    load_box<K::cluster_size>(
                        cta.x_stage(cursor) + chunk * (K::x_bytes / K::chunks), p.x_map, 0, token,
                        term * p.x_terms.pitch + step * step_depth + chunk * K::chunk_depth, full);
                }
            }
            __syncwarp();
            cta.x.advance(cursor);
        });
    });
    if constexpr (K::cluster_size > 1) cta.x.drain(cursor);
}

/// One warpgroup decodes both slabs, or two take one each.
template <class K>
TILEWRIGHT_DEVICE void decode(const Cta<K>& cta, int warp) {
    constexpr int slabs = block_slabs * group_threads / K::decoders;
    constexpr CopyAtom store{CopyInstruction::tcgen05_st, CopyForm::lanes16x128b, 2 * chunk_steps};
    const int thread = threadIdx.x % group_threads, first_slab = warp / 4 * slabs;
    const uint32_t first_cell = cta.allocation() + cta.lanes_of(warp, first_slab);
    auto decoder = make_decoder<K::types>(cta.p.w, shared + sm100::control_bytes, K::decoders);
    const bool has_terms = warp_uniform(cta.passes.count()) > 1;
    RingCursor from, to;
    cta.for_each_pass([&](const Place&, Segment segment, int term) {
        if constexpr (K::types.splits || K::types.spreads_by_terms()) {
            if (has_terms) decoder.choose_term(term);
        }
        cta.for_each_step(segment, [&](int, int, bool) {
            cta.weights.wait(from);
            cta.operands.wait_free(to);
            K::Memory::fence_after_sync();
#pragma unroll
            for (int i = 0; i < slabs * K::chunks; ++i) {
                const int slab = i / K::chunks, chunk = i % K::chunks;
                const auto* words = reinterpret_cast<const uint32_t*>(
                    shared + cta.chunk_at(from, first_slab + slab, chunk));
                HalfChunk a[2];
                decoder.start(words, thread);
                decoder.decode(words, thread, 0, a[0]);
                decoder.decode(words, thread, 1, a[1]);
                copy<store>(
                    first_cell + cta.operand(to) + cta.lanes_of(0, slab) + chunk * store.columns(),
                    reinterpret_cast<uint32_t(&)[store.words()]>(a));
            }
            K::Memory::wait_stores();
            K::Memory::fence_before_sync();
            sm100::arrive_at_leader<K::cluster_size>(cta.operands.full(to.stage));
            sm100::arrive_at_leader<1>(cta.weights.empty(from.stage));
            cta.weights.advance(from), cta.operands.advance(to);
        });
    });
    if constexpr (K::cluster_size > 1) cta.operands.drain(to);
}

/// The writers get a result after every `run` MMAs or, if that is 0, after every pass.
template <int run, class K>
TILEWRIGHT_DEVICE void multiply(const Cta<K>& cta) {
    constexpr int atoms = K::chunks * chunk_steps, part = run > 0 ? run : atoms;
    const uint32_t allocation = cta.allocation();
    RingCursor x, a, acc;
    const auto hand_over = [&] {
        if (elect_one()) cta.commit(cta.results.full(acc.stage));
        __syncwarp();
        cta.results.advance(acc);
    };
    cta.for_each_pass([&](const Place&, Segment segment, int) {
        if constexpr (run == 0) cta.results.wait_free(acc);
        cta.for_each_step(segment, [&](int, int, bool is_first) {
            cta.x.wait(x);
            cta.operands.wait(a);
            const auto boxes =
                aligned_descriptor<K::x_boxes, MmaInstruction::tcgen05>(cta.x_stage(x));
#pragma unroll
            for (int first = 0; first < atoms; first += part) {
                if constexpr (run > 0) cta.results.wait_free(acc);
                K::Memory::fence_after_sync();
                if (elect_one()) {
#pragma unroll
                    for (int i = first; i < first + part; ++i) {
                        tcgen05_mma<K::atom>(
                            allocation + cta.accumulator(acc),
                            allocation + cta.operand(a) + i * (K::operand_columns / atoms),
                            advance_descriptor<K::x_boxes>(boxes, 0, i % chunk_steps * K::atom.k,
                                                           i / chunk_steps),
                            i > first || (run == 0 && !is_first));
                    }
                    if (first + part == atoms)
                        cta.commit(cta.operands.empty(a.stage)), cta.commit(cta.x.empty(x.stage));
                }
                __syncwarp();
                if constexpr (run > 0) hand_over();
            }
            cta.x.advance(x), cta.operands.advance(a);
        });
        if constexpr (run == 0) hand_over();
    });
}

template <class K, class Function>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, const Function& function) {
    constexpr int first_writer = K::decoders / 32, mma_warp = 4 * working_groups;
    constexpr bool is_wide = K::tokens > 128;
    const Cta<K> cta(p);
    const int warp = warp_index();
    // The four warpgroups start with 128 registers for each thread, and share them out anew.
    sm100::run_roles<K>(cta, warp, mma_warp, [&] {
        if (warp < first_writer) {
            is_wide ? shrink_registers<104>() : grow_registers<152>();
            decode(cta, warp);
        } else if (warp < mma_warp) {
            grow_registers<is_wide ? 184 : 160>();
            Writer<K>(cta, warp - first_writer).run(function);
        } else {
            shrink_registers<40>();
            if (warp == mma_warp + 1) load_weights(cta);
            if (warp == mma_warp + 2) load_x(cta);
            if (warp != mma_warp || cta.rank != 0) return;
            if constexpr (K::types.spreads_by_blocks()) {
                if (cta.passes.goes_by_blocks()) return multiply<chunk_steps / 2>(cta);
            }
            multiply<K::promotes ? K::chunks * chunk_steps : 0>(cta);
        }
    });
}

}  // namespace tilewright::detail::sm100_dequant
