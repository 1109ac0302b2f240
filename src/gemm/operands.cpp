#include "gemm/operands.hpp"

#include "base/text.hpp"

namespace tilewright::detail {

bool is_k_major(const Operand& operand, DType type) {
    return info(operand.format).element == type && !has_byte_scales(operand.format) &&
           has_aligned_rows(operand.codes) && operand.batch_stride % 8 == 0 &&
           operand.batch_stride < int64_t(1) << 36;
}

int choose_kind(const Gemm& gemm, bool has_fp8) {
    const Format x = gemm.x.format, w = gemm.w.format;
    const auto exceeds_f16 = [](Format format) { return format == Format::bf16 || is_mx(format); };
    OperandKind kind{DType::bf16,
                     gemm.promotes || gemm.x.has_tile_scales() || gemm.w.has_tile_scales()};
    if (has_fp8 && is_k_major(gemm.x, DType::e4m3) && is_k_major(gemm.w, DType::e4m3)) {
        kind = {DType::e4m3, true};
    } else if (x == Format::fp16 || w == Format::fp16) {
        kind.promotes |= exceeds_f16(x) || exceeds_f16(w);
        kind.type = kind.promotes ? DType::tf32 : DType::f16;
    }
    int row = 0;
    while (operand_kinds[row].type != kind.type || operand_kinds[row].promotes != kind.promotes)
        ++row;
    return row;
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
    Staged staged{operand.codes, 2 * operand.batch_stride};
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
    const int64_t matrices = operand.batch_stride == 0 ? 1 : batches;
    const MatrixView wide = steps.take(type == DType::tf32 ? DType::f32 : type,
                                       matrices * from.rows(), from.cols(), WidenOperand::span);
    steps.add_job(WidenOperand{from, operand.batch_stride, wide});
    staged.codes = sub_matrix(wide, 0, 0, from.rows(), from.cols());
    staged.batch_bytes = matrices == 1 ? 0 : from.rows() * wide.row_stride * info(type).bits / 8;
    return staged;
}

bool needs_terms(const Gemm& gemm) {
    return (is_int4(gemm.x.format) || is_int4(gemm.w.format)) && !gemm.is_empty() && gemm.k() > 0 &&
           gemm.gpu.code.has(Feature::cp_async);
}

Gemm in_terms(Gemm gemm, Steps& steps) {
    const auto count = [](const Operand& operand) {
        if (operand.format == Format::fp16) return 2;
        return has_float_scales(operand.format) && scales_vary_along_k(operand.format) ? 3 : 1;
    };
    const int x_count = count(gemm.x), slots = x_count * count(gemm.w);
    const int64_t k = slots * round_up(gemm.k(), WidenOperand::span);
    for (Operand* operand : {&gemm.x, &gemm.w}) {
        const Operand from = untiled(*operand, steps);
        const int64_t rows = from.rows(), matrices = from.batch_stride == 0 ? 1 : gemm.batches;
        const MatrixView wide = steps.take(DType::bf16, matrices * rows, k);
        const MatrixView factors = steps.take(DType::f32, 1, rows);
        steps.add_job(WidenToTerms{from,
                                   from.batch_stride,
                                   wide,
                                   static_cast<float*>(factors.data),
                                   {count(from), slots, operand == &gemm.x ? 1 : x_count}});
        *operand = {{Format::bf16, sub_matrix(wide, 0, 0, rows, k), {}, factors},
                    matrices == 1 ? 0 : rows * k};
    }
    gemm.promotes = true;  // K is now up to nine times as long
    return gemm;
}

std::string widening_note(const Gemm& gemm, DType type, bool widens_x, bool widens_w) {
    if (!widens_x && !widens_w) return "; the tensor cores take both operands in their own formats";
    return join("; no kernel for ", to_string(gemm.gpu.code),
                " takes these formats and strides, so ",
                !widens_w   ? "a is"
                : !widens_x ? "b is"
                            : "a and b are",
                " first written to the workspace as ", info(type).name, ": the slower exact path");
}

}  // namespace tilewright::detail
