#include "matmul/operands.hpp"

#include "matmul/backends.hpp"
#include "native/launch.hpp"

namespace tilewright::detail {

bool has_tile_scales(const BatchedOperand& operand) {
    return info(operand.first.format).scaling == Scaling::tile;
}

bool is_k_major(const BatchedOperand& operand, DType type) {
    const ConstQuantizedView& q = operand.first;
    return info(q.format).element == type && !has_byte_scales(q.format) &&
           native::suits_tma(q, false) && operand.stride % 8 == 0 &&
           operand.stride < int64_t(1) << 36;
}

OperandKind choose_kind(const Product& product, bool has_fp8) {
    if (has_fp8 && is_k_major(product.a, DType::e4m3) && is_k_major(product.b, DType::e4m3)) {
        return {DType::e4m3, true};
    }
    const Format a = product.a.first.format, b = product.b.first.format;
    const bool promotes = has_tile_scales(product.a) || has_tile_scales(product.b);
    if (a != Format::fp16 && b != Format::fp16) return {DType::bf16, promotes};
    const auto exceeds_f16 = [](Format format) { return format == Format::bf16 || is_mx(format); };
    if (promotes || exceeds_f16(a) || exceeds_f16(b)) return {DType::tf32, true};
    return {DType::f16, false};
}

MatrixView widen(const BatchedOperand& operand, int64_t batches, DType type, Scratch& scratch,
                 const Queue& queue) {
    const ConstQuantizedView& q = operand.first;
    MatrixView wide = scratch.matrix(type == DType::tf32 ? DType::f32 : type,
                                     (operand.stride == 0 ? 1 : batches) * q.rows(),
                                     round_up(q.cols(), WidenOperand::span), queue.device);
    wide.cols = q.cols();
    run_job(WidenOperand{operand, wide}, scratch, queue);
    return wide;
}

KMajor as_k_major(const BatchedOperand& operand, int64_t batches, DType type, Scratch& scratch,
                  const Queue& queue) {
    const int bytes = info(type).bits / 8;
    if (is_k_major(operand, type)) return {operand.first.codes, operand.stride * bytes};
    MatrixView wide = widen(operand, batches, type, scratch, queue);
    wide.rows = operand.first.rows();
    return {wide, operand.stride == 0 ? 0 : wide.rows * wide.row_stride * bytes};
}

Factors float_scales(const ConstQuantizedView& q, Scratch& scratch, const Queue& queue) {
    if (!has_float_scales(q.format)) return {};
    ConstMatrixView scales = q.scales;
    if (scales.type != DType::f32) {
        const MatrixView wide = scratch.matrix(DType::f32, scales.rows, scales.cols, queue.device);
        if (!scratch.is_counting()) queue.run(Convert{scales, wide});
        scales = wide;
    }
    return {static_cast<const float*>(scales.data), scales.rows == 1 ? 0 : scales.row_stride,
            scales.cols == 1 ? 0 : scales.col_stride};
}

Factors global_scales(const ConstQuantizedView& q) {
    const ConstMatrixView& global = q.global_scale;
    return {static_cast<const float*>(global.data), global.cols == 1 ? 0 : global.col_stride, 0};
}

void untile_scales(ConstQuantizedView& q, Scratch& scratch, const Queue& queue) {
    const auto [rows, cols] = scale_shape(q.format, q.rows(), q.cols());
    const MatrixView in_rows = scratch.matrix(DType::u8, rows, cols, queue.device);
    const auto* tiled = static_cast<const uint8_t*>(q.scales.data);
    run_job(UntileScales{scale_128x4_view(tiled, rows, cols), in_rows}, scratch, queue);
    q.scales = in_rows;
}

}  // namespace tilewright::detail
