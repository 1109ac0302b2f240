// Describes the operands to TMA, and hands over to the family's kernel.
#include "gpu/job.cuh"
#include "gpu/launch.cuh"
#include "native/families.hpp"
#include "native/launch.hpp"
#include "tilewright/kernels/native/tile_scales.cuh"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

using namespace native;

namespace {

/// TMA checks even the strides that a lone row or group makes meaningless.
TensorMap code_map(const native::Operand& operand, bool pads, int box_rows, int box_bytes) {
    const ConstMatrixView& codes = operand.codes;
    const int bits = code_bits(operand.format), unit = info(codes.type).bits / 8;
    const CUtensorMapDataType type = !pads       ? unsigned_map_type(unit)
                                     : bits == 4 ? CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B
                                                 : CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
    const uint64_t cols =
        pads ? round_up(codes.cols * 8 / bits, Weights::depth_multiple) : codes.cols;
    const uint64_t row_bytes =
        codes.rows > 1 ? codes.row_stride * unit : round_up(cols * unit, padded_alignment);
    return encode_tensor_map<3>(
        codes.data, type, {cols, uint64_t(codes.rows), uint64_t(operand.groups)},
        {row_bytes, operand.groups > 1 ? uint64_t(operand.group_bytes) : row_bytes},
        {uint32_t(box_bytes / unit), uint32_t(box_rows), 1}, SwizzleMode(box_bytes));
}

TensorMap scale_map(const native::Operand& operand, int64_t k, int box_rows, int box_cols) {
    const uint64_t cols = ceil_div(k, scale_block_cols * info(operand.format).block);
    const uint64_t row_bytes = cols * scale_block_bytes;
    return encode_tensor_map<3>(
        operand.block_scales, unsigned_map_type(scale_block_bytes / scale_block_units),
        {cols * scale_block_units, uint64_t(operand.scale_block_rows), uint64_t(operand.groups)},
        {row_bytes, operand.groups > 1 ? uint64_t(operand.group_bytes) : row_bytes},
        {uint32_t(box_cols * scale_block_units), uint32_t(box_rows), 1}, SwizzleMode::none);
}

}  // namespace

void pad_codes(const PadCodes& job, const Queue& queue) {
    launch_job(std::variant<PadCodes>(job), queue);
}

void tile_scales(const TileScales& job, const Queue& queue) {
    const DeviceScope scope(queue.device);
    launch(reinterpret_cast<const void*>(tile_scales_kernel<TileScales>),
           {int(job.block_rows() * job.runs()), TileScales::threads,
            place_table_bytes(job.experts.count)},
           {&job}, queue);
}

void launch_native(const Plan& plan, const Launch& call, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const Problem& problem = plan.problem;
    const Pairing& pairing = pairings[problem.pairing];
    const Boxes& boxes = plan.tiling->boxes;
    const auto source = [&](const native::Operand& operand, bool pads, int rows, int scale_rows) {
        Source made{code_map(operand, pads, rows, boxes.depth * pairing.shared_bits() / 8),
                    {},
                    operand.groups > 1,
                    operand.row_scales,
                    operand.global_scales};
        if (const int cols = pairing.scale_blocks(boxes.scale_depth)) {
            made.scales = scale_map(operand, problem.k, scale_rows, cols);
        }
        return made;
    };
    Params params = make_params(plan, call.output, call.workspace);
    params.x = source(call.x, false, boxes.x_rows, boxes.x_scale_rows);
    params.w = source(call.w, pairing.pads_w(), boxes.w_rows, boxes.w_scale_rows);
    params.experts = call.experts;
    params.x_term_pitch = call.x_term_pitch;
    (problem.family == Family::sm100 ? launch_sm100 : launch_sm120)(plan, params, queue);
}

}  // namespace tilewright::detail::gpu
