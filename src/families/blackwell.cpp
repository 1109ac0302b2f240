#include "families/blackwell.hpp"

#include "families/data_sheet.hpp"
#include "gemm/packed_map.hpp"

namespace tilewright::detail::blackwell {
namespace {

/// Up to so many elements, every CTA of the quantizer finds x's amax for itself.
constexpr int64_t small_input = 1 << 16;

struct Stored : Staged {
    const uint8_t* block_scales = nullptr;  ///< as Source::scales describes them
    int64_t scale_rows = 0;                 ///< of blocks
    int64_t term_bytes = 0;                 ///< see QuantizeTiles
};

/// Codes that do not suit TMA are copied. If it `pads` them, their rows must be whole boxes.
Stored stored_codes(const Operand& q, bool pads, Steps& steps) {
    Stored stored{as_given(q, steps)};
    if (pads ? has_aligned_rows(q.codes, padded_alignment) &&
                   q.cols() % RowMajorWeights::depth_multiple == 0
             : has_aligned_rows(q.codes)) {
        return stored;
    }
    RowMajorWeights copy{q.format, q.rows(), q.cols()};
    // The workspace promises only half of the alignment.
    auto* room = steps.take<uint8_t>(copy.code_bytes() + padded_alignment / 2);
    copy.data = room + reinterpret_cast<uintptr_t>(room) % padded_alignment;
    steps.add_job(CopyCodes{q.codes, copy.padded_codes(q.codes.device)});
    stored.codes = copy.codes(q.codes.device);
    return stored;
}

/// Room for block scales, in tiles of so many rows.
TileScales take_tiles(const ConstMatrixView& scales, int tile_rows, int tiles,
                      const Experts& experts, Stored& stored, Steps& steps) {
    TileScales job{scales, nullptr, tile_rows, tiles, experts};
    stored.block_scales = job.to = steps.take<uint8_t>(job.bytes());
    stored.scale_rows = job.block_rows();
    return job;
}

/// Scales in 128x4 order are read in place if tiles start where its blocks do, and if no padding
/// along K, which might be NaN, would meet the zeros past the codes' end.
Stored stored_operand(const Operand& q, bool pads, int tile_rows, int tiles, const Experts& experts,
                      Steps& steps) {
    Stored stored = stored_codes(q, pads, steps);
    if (!has_byte_scales(q.format)) return stored;
    if (q.has_128x4_scales && (tile_rows % scale_block_rows == 0 || tiles == 1) &&
        q.cols() % (scale_block_cols * info(q.format).block) == 0 &&
        reinterpret_cast<uintptr_t>(q.scales.data) % 16 == 0) {
        stored.block_scales = static_cast<const uint8_t*>(q.scales.data);
        stored.scale_rows = ceil_div(q.rows(), scale_block_rows);
    } else {
        steps.add_job(
            take_tiles(untiled(q, steps).scales, tile_rows, tiles, experts, stored, steps));
    }
    return stored;
}

/// Quantizes x to a format with block scales. Each term has its codes and then its scales.
Stored quantized_tiles(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const FormatPair pair = format_pairs[plan.problem.types];
    const Format format = pair.x;
    const int block = info(format).block;
    QuantizeTiles job{
        .x = aligned(gemm.x.codes, steps), .format = format, .codes = {}, .tiles = {}};
    job.codes = steps.take(code_type(format), gemm.m(),
                           code_cols(format, round_up(gemm.k(), scale_block_cols * block)));
    Stored stored{{sub_matrix(job.codes, 0, 0, gemm.m(), code_cols(format, gemm.k()))}};
    job.tiles = take_tiles({nullptr, DType::u8, gemm.m(), gemm.k() / block}, plan.tiling->tokens,
                           plan.schedule.token_tiles, gemm.experts, stored, steps);
    if (pair.x_terms() > 1) {
        job.term_bytes = job.tiles.to + job.tiles.bytes() - static_cast<uint8_t*>(job.codes.data);
        steps.take(stored.term_bytes = job.term_bytes);
        stored.scales.rows = {job.found_scale = steps.take<float>(gemm.m()), 1};
    } else if (gemm.input_scale.data) {
        stored.scales.global = {job.known_scale = static_cast<const float*>(gemm.input_scale.data)};
    } else if (has_tensor_scale(format)) {
        stored.scales.global = {job.found_scale = steps.take<float>(1)};
        if (gemm.m() * gemm.k() > small_input) job.maxima = steps.take<uint32_t>(job.parts);
    }
    steps.add_job(job);
    return stored;
}

Stored x_beside_packed(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const FormatPair pair = format_pairs[plan.problem.types];
    if (pair.shared_bits() == 16) return {x_in_16_bits(gemm, steps)};
    if (!gemm.x.is_plain()) {
        return stored_operand(gemm.x, false, plan.tiling->tokens, plan.schedule.token_tiles,
                              gemm.experts, steps);
    }
    if (pair.x != Format::fp8_row) return quantized_tiles(gemm, plan, steps);
    // The quantizer of rows takes one launch, and leaves K in order, as for FP8 weights.
    QuantizeRows job{};
    return {x_in_fp8(gemm, {pair.x, 8}, job, steps)};
}

Stored packed_weights(const Gemm& gemm) {
    const RowMajorWeights w = PackedMap(*gemm.packed).row_major(gemm.packed->data);
    return {packed_rows(gemm), w.block_scales().data, ceil_div(w.rows, scale_block_rows)};
}

}  // namespace

int pair_of(const Gemm& gemm) {
    const Target code = gemm.gpu.code;
    if (gemm.packed)
        return gemm.packed->order == WeightOrder::rows ? find_pair(*gemm.packed, code) : -1;
    const int pair = gemm.x.is_plain() ? -1 : find_pair(gemm.x.format, gemm.w.format, code);
    const OperandKind kind = operand_kinds[choose_kind(gemm, false)];
    const Format wide = kind.type == DType::f16 ? Format::fp16 : Format::bf16;
    return pair >= 0 || kind.promotes || info(kind.type).bits != 16 ? pair
                                                                    : find_pair(wide, wide, code);
}

void add_steps(const Gemm& gemm, const Plan& plan, const BlackwellParams& own, Steps& steps) {
    BlackwellParams params = own;
    const Tiling& t = *plan.tiling;
    const FormatPair& pair = format_pairs[plan.problem.types];
    Stored x, w;
    if (gemm.packed) {
        x = x_beside_packed(gemm, plan, steps), w = packed_weights(gemm);
    } else if (pair.shared_bits() == 16) {
        x = {as_k_major(gemm.x, gemm.batches, info(pair.x).element, steps)};
        w = {as_k_major(gemm.w, gemm.batches, info(pair.x).element, steps)};
    } else {
        x = stored_operand(gemm.x, false, t.tokens, plan.schedule.token_tiles, {}, steps);
        w = stored_operand(gemm.w, pair.pads_w(), scale_block_rows,
                           int(ceil_div(gemm.n(), scale_block_rows)), {}, steps);
    }
    static_cast<GemmParams&>(params) = make_params(gemm, plan, x.scales, w.scales, steps);
    params.x_term_pitch = x.terms.pitch, params.stages = t.stages;
    params.has_unit_x_scales = pair.has_unit_x_scales();
    const StageMap stage{pair, t.tokens, t.cluster_size, t.depth};
    params.delivered_bytes = t.cluster_size * (stage.x_bytes() + stage.w_bytes());
    if (pair.has_tile_scales()) {
        params.w_tile_scales = w.tile_scales;
        params.promotes = &header_of(*gemm.packed)->terms;
    }

    const auto source_of = [=](const Stored& s, int rows, int padded_bits) {
        const int64_t groups = s.term_bytes > 0 ? pair.x_terms()
                               : s.batch_bytes == 0
                                   ? 1
                                   : std::max<int64_t>(gemm.batches, gemm.experts.count);
        const int64_t group_bytes = s.term_bytes + s.batch_bytes;
        Source source{gpu::make_map({s.codes, rows, stage.row_bytes(), true, groups, group_bytes,
                                     padded_bits},
                                    gemm.device()),
                      {},
                      s.batch_bytes != 0};
        if (!pair.has_block_scales() || !s.block_scales) return source;
        const int64_t cols = ceil_div(gemm.k(), scale_block_cols * pair.block());
        const ConstMatrixView blocks{s.block_scales, DType::s64, s.scale_rows,
                                     cols * scale_block_units};
        source.scales = gpu::make_map(
            {blocks, 1, stage.scale_depth() * scale_block_bytes, false, groups, group_bytes},
            gemm.device());
        return source;
    };
    steps.add([=, &t, launch = Launch(gemm, plan)](const Queue& queue) mutable {
        params.x = source_of(x, t.tokens / t.cluster_size, 0);
        params.w = source_of(w, scale_block_rows, pair.pads_w() ? code_bits(pair.w) : 0);
        launch(&params, queue);
    });
}

std::string notes(const Gemm& gemm, const Plan& plan) {
    const DType type = info(format_pairs[plan.problem.types].x).element;
    if (format_pairs[plan.problem.types].has_tile_scales()) {
        const bool promotes = read_header(*gemm.packed).terms > 0;
        return untimed_note(gemm) +
               (promotes
                    ? "; the weights' scales are not powers of two, so they are applied in fp32"
                    : "; weights whose scales are powers of two run as MXFP8");
    }
    const bool may_widen = !gemm.packed && info(type).bits == 16;
    return untimed_note(gemm) + widening_note(gemm, type, may_widen && !is_k_major(gemm.x, type),
                                              may_widen && !is_k_major(gemm.w, type));
}

}  // namespace tilewright::detail::blackwell
