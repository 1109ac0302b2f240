#include "gemm/operands.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "gemm/packed_map.hpp"

namespace tilewright::detail {
namespace {

DType stored_type(DType type) { return type == DType::tf32 ? DType::f32 : type; }

/// Room for all matrices of an operand, one below the other.
MatrixView take_stack(const Operand& operand, int64_t batches, DType type, int64_t cols,
                      int padding, Steps& steps) {
    return steps.take(type, (operand.batch_stride == 0 ? 1 : batches) * operand.rows(), cols,
                      padding);
}

/// What was written there from that operand.
Operand from_stack(const Operand& operand, const MatrixView& stack) {
    Operand staged = plain_operand(sub_matrix(stack, 0, 0, operand.rows(), stack.cols));
    staged.batch_stride = stack.rows > operand.rows() ? operand.rows() * stack.row_stride : 0;
    return staged;
}

void split_to_tf32(Gemm& gemm, Steps& steps) {
    const int slots = gemm.tf32 ? 1 : Tf32Terms::count;
    const int64_t k = gemm.tf32 ? gemm.k() : slots * round_up(gemm.k(), promoted_depth);
    for (Operand* operand : {&gemm.x, &gemm.w}) {
        StagePlain job{
            operand->codes, operand->batch_stride,
            take_stack(*operand, gemm.batches, DType::f32, k, StagePlain::bytes / 4, steps), slots};
        if (operand == &gemm.w && slots > 1) job.run_scales = steps.take<float>(k / promoted_depth);
        steps.add_job(job);
        *operand = from_stack(*operand, job.to);
        operand->run_scales = job.run_scales;
    }
}

void split_to_bf16(Gemm& gemm, Steps& steps) {
    const auto count = [](const Operand& operand) {
        if (operand.format == Format::fp16) return 2;
        return has_float_scales(operand.format) && scales_vary_along_k(operand.format) ? 3 : 1;
    };
    const int x_count = count(gemm.x), slots = x_count * count(gemm.w);
    const int64_t k = slots * round_up(gemm.k(), WidenOperand::span);
    for (Operand* operand : {&gemm.x, &gemm.w}) {
        const Operand from = untiled(*operand, steps);
        const MatrixView wide = take_stack(from, gemm.batches, DType::bf16, k, 1, steps);
        const MatrixView factors = steps.take(DType::f32, 1, from.rows());
        steps.add_job(WidenToTerms{from,
                                   from.batch_stride,
                                   wide,
                                   static_cast<float*>(factors.data),
                                   {count(from), slots, operand == &gemm.x ? 1 : x_count}});
        *operand = from_stack(from, wide);
        operand->global_scale = factors;
    }
}

}  // namespace

bool is_k_major(const Operand& operand, DType type) {
    return operand.element() == stored_type(type) && !has_byte_scales(operand.format) &&
           has_aligned_rows(operand.codes) && operand.batch_stride < int64_t(1) << 36 &&
           operand.batch_bytes() % 16 == 0;
}

int choose_kind(const Gemm& gemm, bool has_fp8) {
    const Format x = gemm.x.format, w = gemm.w.format;
    const auto exceeds_f16 = [](Format format) { return format == Format::bf16 || is_mx(format); };
    OperandKind kind{DType::bf16,
                     gemm.promotes || gemm.x.has_tile_scales() || gemm.w.has_tile_scales()};
    if (const auto& packed = gemm.packed) {
        if (!is_int8_pair(packed->activations, packed->format, gemm.k())) return -1;
        kind.type = DType::s8;
    } else if (is_int8_pair(x, w, gemm.k())) {
        kind.type = DType::s8;
    } else if (gemm.w.run_scales) {
        kind = fp32_kind;
    } else if (gemm.x.is_formatless()) {
        kind.type = gemm.x.element() == DType::f32 ? DType::tf32 : gemm.x.element();
    } else if (has_fp8 && is_k_major(gemm.x, DType::e4m3) && is_k_major(gemm.w, DType::e4m3)) {
        kind = {DType::e4m3, true};
    } else if (x == Format::fp16 || w == Format::fp16) {
        kind.promotes |= exceeds_f16(x) || exceeds_f16(w);
        kind.type = kind.promotes ? DType::tf32 : DType::f16;
    }
    return int(std::ranges::find(operand_kinds, kind) - operand_kinds);
}

Operand untiled(Operand operand, Steps& steps) {
    if (!operand.has_128x4_scales) return operand;
    const auto [rows, cols] = scale_shape(operand.format, operand.rows(), operand.cols());
    const MatrixView in_rows = steps.take(DType::u8, rows, cols);
    const auto* tiled = static_cast<const uint8_t*>(operand.scales.data);
    steps.add_job(UntileScales{scale_128x4_view(tiled, rows, cols), in_rows});
    operand.scales = in_rows;
    operand.has_128x4_scales = false;
    return operand;
}

Staged as_given(const Operand& operand, Steps& steps) {
    const ConstMatrixView& global = operand.global_scale;
    Staged staged{operand.codes, operand.batch_bytes(), {}, {operand.run_scales, 0, 1}};
    staged.scales.global = {static_cast<const float*>(global.data),
                            global.cols == 1 ? 0 : global.col_stride};
    if (!has_float_scales(operand.format)) return staged;
    ConstMatrixView scales = operand.scales;
    if (scales.type != DType::f32) {
        const MatrixView wide = steps.take(DType::f32, scales.rows, scales.cols);
        steps.add_job(Convert{scales, wide});
        scales = wide;
    }
    (operand.has_tile_scales() ? staged.tile_scales : staged.scales.rows) = {
        static_cast<const float*>(scales.data), scales.rows == 1 ? 0 : scales.row_stride,
        scales.cols == 1 ? 0 : scales.col_stride};
    return staged;
}

Staged as_k_major(const Operand& operand, int64_t batches, DType type, Steps& steps) {
    Staged staged = as_given(operand, steps);
    if (is_k_major(operand, type)) return staged;
    const Operand from = untiled(operand, steps);
    const int bits = info(type).bits;
    const bool copies = bits != 16 && from.element() == stored_type(type);
    const MatrixView stack =
        take_stack(from, batches, stored_type(type), from.cols(),
                   copies ? 8 * StagePlain::bytes / bits : WidenOperand::span, steps);
    steps.add_job(copies ? Job(StagePlain{from.codes, from.batch_stride, stack})
                         : Job(WidenOperand{from, from.batch_stride, stack}));
    const Operand written = from_stack(from, stack);
    staged.codes = written.codes, staged.batch_bytes = written.batch_bytes();
    return staged;
}

Staged packed_rows(const Gemm& gemm) {
    const PackedMap map(*gemm.packed);
    const RowMajorWeights w = map.row_major(gemm.packed->data);
    Staged staged{w.codes(gemm.device()), gemm.experts.bytes};
    staged.scales.global = row_factors(map.global_scales(gemm.packed->data), gemm.experts);
    const auto* floats = static_cast<const float*>(w.float_scales().data);
    if (w.is_tiled()) {
        staged.tile_scales = {floats, w.float_scales().cols, 1};
    } else if (has_float_scales(w.format)) {
        staged.scales.rows = row_factors(floats, gemm.experts);
    }
    return staged;
}

Staged k_major_side(const Gemm& gemm, const Operand& side, DType type, Steps& steps) {
    if (gemm.packed && &side == &gemm.w) return packed_rows(gemm);
    return as_k_major(gemm.packed ? quantized_x(gemm, steps) : side, gemm.batches, type, steps);
}

bool needs_terms(const Gemm& gemm) {
    if (gemm.is_empty() || gemm.k() == 0 || !gemm.gpu.code.has(Feature::cp_async)) return false;
    if (gemm.x.element() == DType::f32) return !gemm.tf32 || !gemm.gpu.code.has(Feature::wgmma);
    return is_int4(gemm.x.format) || is_int4(gemm.w.format);
}

Gemm in_terms(Gemm gemm, Steps& steps) {
    gemm.x.is_formatless() ? split_to_tf32(gemm, steps) : split_to_bf16(gemm, steps);
    gemm.promotes = true;  // K is now up to nine times as long
    return gemm;
}

std::string widening_note(const Gemm& gemm, DType type, bool widens_x, bool widens_w) {
    if (gemm.packed || (!widens_x && !widens_w))
        return "; the tensor cores take both operands in their own formats";
    return join("; no kernel for ", to_string(gemm.gpu.code),
                " takes these formats and strides, so ",
                !widens_w   ? "a is"
                : !widens_x ? "b is"
                            : "a and b are",
                " first written to the workspace as ", info(type).name,
                gemm.x.is_formatless() ? "" : ": the slower exact path");
}

}  // namespace tilewright::detail
