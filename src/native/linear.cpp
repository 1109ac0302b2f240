#include "native/linear.hpp"

#include "matmul/backends.hpp"
#include "text.hpp"

namespace tilewright::detail::native {
namespace {

/// One for each row of each expert.
Factors row_factors(const float* data, const Experts& experts) {
    return {data, 1, experts.bytes / int64_t(sizeof(float))};
}

/// x's block scales start the plan's workspace.
TileScales token_tiles(const Plan& plan, const ConstMatrixView& in_rows, const Layer& layer,
                       const Scratch& scratch) {
    return {in_rows, reinterpret_cast<uint8_t*>(scratch.rest()), plan.tiling->tokens,
            plan.schedule.token_tiles, layer.experts};
}

void multiply(const Plan& plan, const Operand& x, const Layer& layer, const Scratch& scratch,
              const Queue& queue) {
    const Weights& packed = layer.w;
    const Experts& experts = layer.experts;
    Operand w{packed.format, packed.codes(queue.device), std::max(experts.count, 1), experts.bytes};
    w.global_scales = row_factors(layer.global_scales, experts);
    if (has_float_scales(w.format)) w.row_scales = row_factors(packed.row_scales(), experts);
    if (has_byte_scales(w.format)) {
        w.block_scales = packed.block_scales().data;
        w.scale_block_rows = ceil_div(packed.rows, scale_block_rows);
    }
    std::byte* sums = scratch.rest() + plan.x_scale_bytes;
    gpu::launch_native(
        plan, {x, w, experts, {layer.epilogue, layer.bias}, sums, layer.x_term_pitch}, queue);
}

}  // namespace

int find_pairing(const PackedView& w, Target code) {
    if (!w.activations && info(w.format).scaling != Scaling::none) return -1;
    return find_pairing(w.activations.value_or(w.format), w.format, code);
}

void check_address(const PackedView& w) {
    const bool pads = w.activations && Pairing{*w.activations, w.format}.pads_w();
    if (pads && reinterpret_cast<uintptr_t>(w.data) % padded_alignment != 0) {
        fail("w's packed data is at address ", static_cast<const void*>(w.data),
             ", but must be at a multiple of ", padded_alignment);
    }
}

void pack(const ConstQuantizedView& q, const Weights& to, const Queue& queue) {
    queue.clear(to.data, to.bytes());
    gpu::pad_codes(PadCodes{q.codes, to.data, to.row_bytes()}, queue);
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

void linear(const Plan* plan, const ConstQuantizedView& x, const Layer& layer, Scratch& scratch,
            const Queue& queue) {
    Operand operand = prepare(x, false, scratch, queue);
    if (scratch.is_counting()) return;
    if (has_byte_scales(x.format)) {
        const TileScales tiles = token_tiles(*plan, x.scales, layer, scratch);
        gpu::tile_scales(tiles, queue);
        operand.use_scales(tiles);
    }
    multiply(*plan, operand, layer, scratch, queue);
}

void quantizing_linear(const Plan* plan, const ConstMatrixView& x, Format format,
                       const float* input_scale, const Layer& layer, Scratch& scratch,
                       const Queue& queue) {
    const int block = info(format).block;
    const int64_t padded_cols = code_cols(format, round_up(x.cols, scale_block_cols * block));
    const MatrixView codes = scratch.matrix(code_type(format), x.rows, padded_cols, queue.device);
    auto* found_scale = static_cast<float*>(scratch.matrix(DType::f32, 1, 1, queue.device).data);
    if (scratch.is_counting()) return;

    const TileScales tiles =
        token_tiles(*plan, {nullptr, DType::u8, x.rows, x.cols / block}, layer, scratch);
    gpu::quantize_tiles({x, format, codes, tiles, input_scale, found_scale}, queue);
    Operand operand{format, sub_matrix(codes, 0, 0, x.rows, code_cols(format, x.cols))};
    operand.use_scales(tiles);
    if (!is_mx(format)) operand.global_scales = {input_scale ? input_scale : found_scale};
    multiply(*plan, operand, layer, scratch, queue);
}

}  // namespace tilewright::detail::native
