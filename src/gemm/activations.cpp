// Steps that bring x into the form that packed weights are multiplied by.
#include "gemm/operands.hpp"

namespace tilewright::detail {
namespace {

bool is_unquantized(const Gemm& gemm) { return gemm.x.is_plain() && !gemm.packed->activations; }

/// Whether x has or gets a scale for every token and 128 of K.
bool scales_by_tile(const Gemm& gemm) {
    return (gemm.x.is_plain() ? gemm.packed->activations : gemm.x.format) == Format::fp8_block;
}

bool has_two_terms(const Gemm& gemm) { return gemm.packed->activations == Format::nvfp4x2; }

const uint32_t* token_amax(const ConstMatrixView& x, Steps& steps) {
    const MatrixView amax = steps.take(DType::f32, x.rows, 1);
    steps.add_job(Fill{amax, 0});
    steps.add_job(FindAmax{x, Format::fp8_row, amax});
    return static_cast<const uint32_t*>(amax.data);
}

/// A scale for each token, or by `pitch` for each token and 128 of K.
Staged with_scales(const ConstMatrixView& codes, const float* scales, int64_t pitch) {
    Staged staged{codes};
    (pitch > 0 ? staged.tile_scales : staged.scales.rows) = {scales, 1, pitch};
    return staged;
}

/// Quantized x as bf16, which holds a code times a byte scale.
Staged widened(const Gemm& gemm, Steps& steps) {
    const bool by_tile = scales_by_tile(gemm);
    const MatrixView wide = steps.take(DType::bf16, gemm.m(), gemm.k(), WidenOperand::span);
    auto* scales = steps.take<float>(gemm.m() * (by_tile ? ceil_div(gemm.k(), promoted_depth) : 1));
    by_tile&& gemm.x.is_plain()
        ? steps.add_job(RoundByTile{gemm.x.codes, wide, scales})
        : steps.add_job(WidenOperand{quantized_x(gemm, steps), 0, wide, scales});
    return with_scales(wide, scales, by_tile ? gemm.m() : 0);
}

Staged split(const Staged& x, const XForm& form, Steps& steps) {
    const int64_t m = x.codes.rows;
    SplitActivations job{x.codes, form.terms,
                         steps.take(form.type, m, int64_t(form.terms.count) * form.terms.pitch)};
    if (form.type == DType::f16) {
        job.amax = token_amax(x.codes, steps);
        job.given_scales = x.scales.rows.data;
        job.scales = steps.take<float>(m);
    }
    steps.add_job(job);
    Staged terms = with_scales(job.out, job.scales, 0);
    terms.terms = form.terms;
    return terms;
}

/// Whether the kernels can read the scales of this FP8 x where they are.
bool reads_scales(const ConstQuantizedView& x, bool by_chunk) {
    const ConstMatrixView& scales = x.scales;
    if (scales.type != DType::f32 || x.global_scale.cols > 1) return false;
    return !by_chunk || (has_row_tiles(x) && scales.rows % x_scale_alignment == 0 &&
                         has_aligned_rows(transposed(scales)));
}

}  // namespace

ConstMatrixView aligned(const ConstMatrixView& x, Steps& steps, int piece) {
    if (has_aligned_rows(x) && x.cols % piece == 0) return x;
    const MatrixView copy = steps.take(x.type, x.rows, x.cols, 128 / info(x.type).bits);
    steps.add_job(CopyCodes{x, copy});
    return copy;
}

void run_quantize(const Quantize& job, bool is_static, const Queue& queue, const Experts& experts) {
    const Format format = job.out.format;
    const bool is_scaled = has_float_scales(format) && !is_int4(format);
    const MatrixView& float_scales = is_scaled ? job.out.scales : job.out.global_scale;
    const bool measures = !is_static && (is_scaled || has_tensor_scale(format));
    if (!is_static && (is_scaled || !measures)) queue.run(Fill{job.out.global_scale, 1});
    if (is_static && is_scaled) queue.run(Fill{float_scales, 1});
    // The dense kernel keeps a row or a tile in registers while it finds the scale.
    if (measures && (has_tensor_scale(format) || !queue.device.is_gpu() || !is_dense(job))) {
        queue.run(Fill{float_scales, 0});
        queue.run(FindAmax{job.w, format, float_scales, experts});
        queue.run(ChooseFloatScales{float_scale_range(format, job.rounding), float_scales});
    }
    if (job.has_chosen_scales()) queue.run(ChooseScales{job});
    queue.run(job);
}

Gemm normalized(Gemm gemm, Steps& steps) {
    if (!gemm.norm.weight.data || gemm.is_empty() || gemm.k() == 0) return gemm;
    NormalizeRows job{gemm.x.codes, gemm.norm, {}};
    if (gemm.packed->order == WeightOrder::slabs_fp8 && job.fits_registers()) return gemm;
    job.out = steps.take(job.x.type, gemm.m(), gemm.k(), QuantizeRows::piece);

    steps.add_job(job);
    gemm.x.codes = job.out, gemm.norm = {};
    return gemm;
}

XForm x_form(const Gemm& gemm) {
    const PackedView& w = *gemm.packed;
    // Quantized values widen to bf16.
    const DType given = is_unquantized(gemm) ? gemm.x.codes.type : DType::bf16;
    const int pitch = int(round_up(w.cols, XTerms::alignment));
    const bool is_stored = w.order == WeightOrder::rows;
    if (has_two_terms(gemm) && !(is_stored && w.format == Format::nvfp4))
        return {is_stored && w.format == Format::fp16 ? DType::f16 : DType::bf16, {2, pitch}};
    if (given == DType::f32)
        return {w.format == Format::fp16 ? DType::f16 : DType::bf16, {3, pitch}};
    if (given == DType::f16 && w.format == Format::bf16) return {DType::bf16, {2, pitch}};
    // Kernels on slabs split fp16 weights instead, which is exact.
    if (given == DType::bf16 && w.format == Format::fp16 && is_stored)
        return {DType::f16, {1, pitch}};
    return {given};
}

Operand quantized_x(const Gemm& gemm, Steps& steps) {
    if (!gemm.x.is_plain()) return gemm.x;
    const Format format = *gemm.packed->activations;
    const auto [scale_rows, scale_cols] = scale_shape(format, gemm.m(), gemm.k());
    // Filling in a global scale of 1 would take a launch.
    const MatrixView global =
        has_tensor_scale(format) ? steps.take(DType::f32, 1, 1) : MatrixView{};
    const QuantizedView q{format,
                          steps.take(code_type(format), gemm.m(), code_cols(format, gemm.k())),
                          steps.take(info(format).scale, scale_rows, scale_cols), global};
    const bool is_static = gemm.input_scale.data;
    if (is_static) steps.add_job(Convert{gemm.input_scale, q.global_scale});
    steps.add([job = Quantize{gemm.x.codes, q}, is_static, experts = gemm.experts](
                  const Queue& queue) { run_quantize(job, is_static, queue, experts); });
    return {q};
}

ConstMatrixView x_values(const Gemm& gemm, Steps& steps) {
    if (is_unquantized(gemm)) return gemm.x.codes;
    const MatrixView values = steps.take(DType::f32, gemm.m(), gemm.k());
    if (has_two_terms(gemm)) {
        steps.add_job(RoundToTwoTerms{gemm.x.codes, token_amax(gemm.x.codes, steps), values});
    } else if (scales_by_tile(gemm) && gemm.x.is_plain()) {
        steps.add_job(RoundByTile{gemm.x.codes, values});
    } else {
        steps.add_job(Dequantize{quantized_x(gemm, steps), values});
    }
    return values;
}

Staged x_in_16_bits(const Gemm& gemm, Steps& steps) {
    const XForm form = x_form(gemm);
    if (has_two_terms(gemm)) {
        const RoundToTwoTerms job{gemm.x.codes, token_amax(gemm.x.codes, steps),
                                  steps.take(form.type, gemm.m(), int64_t(2) * form.terms.pitch),
                                  form.terms.pitch, steps.take<float>(gemm.m())};
        steps.add_job(job);
        return {.codes = job.out, .scales = {{job.scales, 1}}, .terms = form.terms};
    }
    const Staged x = is_unquantized(gemm) ? Staged{gemm.x.codes} : widened(gemm, steps);
    if (form.terms.pitch > 0) return split(x, form, steps);
    return is_unquantized(gemm) ? Staged{aligned(x.codes, steps)} : x;
}

Staged x_in_fp8(const Gemm& gemm, dequant::Order order, QuantizeRows& job, Steps& steps) {
    const bool by_chunk = order.format == Format::fp8_block;
    if (!gemm.x.is_plain() && !order.folds() && reads_scales(gemm.x, by_chunk)) {
        job.settles = false;
        Staged staged = as_given(gemm.x, steps);
        staged.codes = aligned(gemm.x.codes, steps);
        return staged;
    }
    const int64_t m = gemm.m(), chunks = ceil_div(gemm.k(), order.chunk_depth());
    job.x = aligned(gemm.x.codes, steps, job.piece);
    if (!gemm.x.is_plain()) job.x.type = DType::e4m3;
    job.quantized = gemm.x;
    job.codes = steps.take(DType::e4m3, m, chunks * order.chunk_depth());
    job.scale_pitch = by_chunk ? round_up(m, x_scale_alignment) : 0;
    job.scales = steps.take<float>(by_chunk ? chunks * job.scale_pitch : m);
    job.folded = order.folds();
    job.by_tile = gemm.packed->activations == Format::fp8_block;
    job.norm = gemm.norm;
    steps.add_job(job);
    return with_scales(job.codes, job.scales, job.scale_pitch);
}

}  // namespace tilewright::detail
