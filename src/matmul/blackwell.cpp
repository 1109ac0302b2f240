// Brings `matmul` to the sm_100 and sm_120 kernels, whose x is a and whose w is b.
#include "matmul/backends.hpp"
#include "matmul/operands.hpp"
#include "native/launch.hpp"

namespace tilewright::detail {
namespace {

using namespace native;

Plan plan_for(const Product& product, int pairing, gpu::Facts facts) {
    return choose_plan({product.m(), product.n(), product.k(), family_of(facts.code), pairing,
                        facts.sm_count, 0, product.batches},
                       "");
}

void launch(const Plan& plan, const native::Operand& a, const native::Operand& b,
            const MatmulOutput& output, Scratch& scratch, const Queue& queue) {
    const int64_t sum_bytes = plan.workspace_bytes - plan.x_scale_bytes;
    void* sums = scratch.matrix(DType::u8, 1, sum_bytes, queue.device).data;
    if (!scratch.is_counting())
        gpu::launch_native(plan, {a, b, {}, native_output(output), sums}, queue);
}

/// Scales in 128x4 order are read in place if tiles start where its blocks do, and if no padding
/// along K, which might be NaN, would meet the zeros past the codes' end.
native::Operand prepare_scaled(ConstQuantizedView q, bool is_tiled, bool pads, int tile_rows,
                               Scratch& scratch, const Queue& queue) {
    native::Operand operand = prepare(q, pads, scratch, queue);
    if (!has_byte_scales(q.format)) return operand;
    const bool starts_at_blocks = tile_rows % scale_block_rows == 0 || q.rows() <= tile_rows;
    if (is_tiled && starts_at_blocks && q.cols() % (scale_block_cols * info(q.format).block) == 0 &&
        reinterpret_cast<uintptr_t>(q.scales.data) % 16 == 0) {
        operand.block_scales = static_cast<const uint8_t*>(q.scales.data);
        operand.scale_block_rows = ceil_div(q.rows(), scale_block_rows);
        return operand;
    }
    if (is_tiled) untile_scales(q, scratch, queue);
    TileScales job{q.scales, nullptr, tile_rows};
    job.to = static_cast<uint8_t*>(scratch.matrix(DType::u8, 1, job.bytes(), queue.device).data);
    if (!scratch.is_counting()) gpu::tile_scales(job, queue);
    operand.use_scales(job);
    return operand;
}

/// b a^T, written to the transpose of the result.
Product swapped(Product product) {
    std::swap(product.a, product.b);
    product.output.c = transposed(product.output.c);
    product.output.out = transposed(product.output.out);
    return product;
}

}  // namespace

native::Output native_output(const MatmulOutput& output) {
    return {.epilogue = {output.out},
            .alpha = output.alpha,
            .beta = output.beta,
            .device_alpha = output.device_alpha,
            .c = output.c,
            .c_stride = output.c_stride,
            .y_stride = output.out_stride};
}

std::optional<MatmulPath> matmul_natively(const Product& product, TiledScales tiled,
                                          Scratch& scratch, const Queue& queue, gpu::Facts facts) {
    const ConstQuantizedView &a = product.a.first, &b = product.b.first;
    if (info(a.format).scaling == Scaling::none) return {};
    const int pairing = find_pairing(a.format, b.format, facts.code);
    if (pairing < 0) {
        if (find_pairing(b.format, a.format, facts.code) < 0) return {};
        return matmul_natively(swapped(product), {tiled.b, tiled.a}, scratch, queue, facts);
    }
    const Plan plan = plan_for(product, pairing, facts);
    const auto x = prepare_scaled(a, tiled.a, false, plan.tiling->tokens, scratch, queue);
    const auto w =
        prepare_scaled(b, tiled.b, pairings[pairing].pads_w(), scale_block_rows, scratch, queue);
    launch(plan, x, w, product.output, scratch, queue);
    return MatmulPath{plan};
}

std::optional<MatmulPath> matmul_widened(const Product& product, Scratch& scratch,
                                         const Queue& queue, gpu::Facts facts) {
    const OperandKind kind = choose_kind(product, false);
    const Format format = kind.type == DType::f16 ? Format::fp16 : Format::bf16;
    const int pairing = kind.promotes ? -1 : find_pairing(format, format, facts.code);
    if (pairing < 0) return {};
    const auto prepare_wide = [&](const BatchedOperand& operand) {
        const KMajor wide = as_k_major(operand, product.batches, kind.type, scratch, queue);
        return native::Operand{.format = format,
                               .codes = wide.first,
                               .groups = wide.member_bytes ? product.batches : 1,
                               .group_bytes = wide.member_bytes,
                               .row_scales = float_scales(operand.first, scratch, queue),
                               .global_scales = global_scales(operand.first)};
    };
    const auto a = prepare_wide(product.a), b = prepare_wide(product.b);
    const Plan plan = plan_for(product, pairing, facts);
    launch(plan, a, b, product.output, scratch, queue);
    return MatmulPath{plan, kind.type, !is_k_major(product.a, kind.type),
                      !is_k_major(product.b, kind.type)};
}

}  // namespace tilewright::detail
