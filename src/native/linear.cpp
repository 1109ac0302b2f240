#include "native/linear.hpp"

#include "matmul/backends.hpp"

namespace tilewright::detail::native {
namespace {

/// One for each row of each expert.
Factors row_factors(const float* data, const Experts& experts) {
    return {data, 1, experts.bytes / int64_t(sizeof(float))};
}

}  // namespace

bool suits(const PackedView& w, Target code) {
    const bool is_plain = info(w.format).scaling == Scaling::none;
    return (w.activations || is_plain) &&
           find_pairing(w.activations.value_or(w.format), w.format, code) >= 0;
}

int find_pairing(const Input& x, const PackedView& w, Target code) {
    const bool is_f16 = !x.quantized && x.plain.type == DType::f16;
    const int pairing =
        find_pairing(w.activations.value_or(is_f16 ? Format::fp16 : Format::bf16), w.format, code);
    const bool is_aligned = reinterpret_cast<uintptr_t>(w.data) % padded_alignment == 0;
    return pairing < 0 || (pairings[pairing].pads_w() && !is_aligned) ? -1 : pairing;
}

void pack(const ConstQuantizedView& q, const Weights& to, const Queue& queue) {
    queue.clear(to.data, to.bytes());
    gpu::run_native_job(PadCodes{q.codes, to.data, to.row_bytes()}, queue);
    if (has_byte_scales(to.format)) gpu::tile_scales({q.scales, to.block_scales().data}, queue);
    if (has_float_scales(to.format)) {
        ConstMatrixView by_row = q.scales;
        if (by_row.rows == 1) by_row.row_stride = 0;
        queue.run(Convert{by_row, {to.row_scales(), DType::f32, to.rows, 1}});
    }
}

void unpack(const Weights& from, const QuantizedView& out, const Queue& queue) {
    queue.run(CopyCodes{from.codes(queue.device), out.codes});
    if (has_byte_scales(from.format)) {
        const uint8_t* tiled = from.block_scales().data;
        gpu::run_matmul_job(
            UntileScales{scale_128x4_view(tiled, from.rows, from.scale_cols()), out.scales}, queue);
    }
    if (has_float_scales(from.format)) {
        queue.run(Convert{{from.row_scales(), DType::f32, from.rows, 1}, out.scales});
    }
}

void linear(const Plan& plan, Operand x, const ConstMatrixView& x_scales, const Layer& layer,
            std::byte* workspace, const Queue& queue) {
    const Weights& packed = layer.w;
    const Experts& experts = layer.experts;
    Operand w{packed.format, packed.codes(queue.device), std::max(experts.count, 1), experts.bytes};
    w.global_scales = row_factors(layer.global_scales, experts);
    if (has_float_scales(w.format)) w.row_scales = row_factors(packed.row_scales(), experts);
    if (has_byte_scales(w.format)) {
        w.block_scales = packed.block_scales().data;
        w.scale_block_rows = ceil_div(packed.rows, scale_block_rows);
        tile_scales({x_scales, reinterpret_cast<uint8_t*>(workspace), plan.tiling->tokens,
                     plan.schedule.token_tiles, experts},
                    x, queue);
    }
    gpu::launch_native(
        plan, {x, w, experts, {layer.epilogue, layer.bias}, workspace + plan.x_scale_bytes}, queue);
}

void plain_linear(const ConstQuantizedView& x, const Layer& layer, const Queue& queue) {
    gpu::run_native_job(PlainProduct{x, layer.w, row_factors(layer.global_scales, layer.experts),
                                     layer.experts, layer.bias, layer.epilogue},
                        queue);
}

}  // namespace tilewright::detail::native
