#include "matmul/operands.hpp"

#include "native/launch.hpp"

namespace tilewright::detail::native {

Params make_params(const Plan& plan, const Output& output, void* workspace) {
    Params params{};
    params.m = int(plan.problem.m);
    params.n = int(plan.problem.n);
    params.schedule = plan.schedule;
    params.member_row_tiles = int(ceil_div(plan.problem.n, plan.tiling->rows));
    params.output = output;
    params.direct = output.is_direct();
    params.workspace = workspace;
    return params;
}

bool suits_tma(const ConstQuantizedView& q, bool pads) {
    const ConstMatrixView& codes = q.codes;
    const int64_t unit = info(codes.type).bits / 8, alignment = pads ? padded_alignment : 16;
    const bool rows_fit = codes.row_stride >= codes.cols && codes.row_stride < int64_t(1) << 36 &&
                          codes.row_stride * unit % alignment == 0;
    return codes.col_stride == 1 && reinterpret_cast<uintptr_t>(codes.data) % alignment == 0 &&
           (codes.rows == 1 || rows_fit) && (!pads || q.cols() % Weights::depth_multiple == 0);
}

Operand prepare(const ConstQuantizedView& q, bool pads, Scratch& scratch, const Queue& queue) {
    Operand operand{q.format, q.codes};
    if (!suits_tma(q, pads)) {
        constexpr int alignment = padded_alignment;  // the workspace promises only half of it
        Weights copy{q.format, q.rows(), q.cols()};
        auto* room = static_cast<uint8_t*>(
            scratch.matrix(DType::u8, 1, copy.code_bytes() + alignment / 2, queue.device).data);
        copy.data = room + reinterpret_cast<uintptr_t>(room) % alignment;
        if (!scratch.is_counting()) {
            gpu::pad_codes(PadCodes{q.codes, copy.data, copy.row_bytes()}, queue);
        }
        operand.codes = copy.codes(queue.device);
    }
    operand.row_scales = float_scales(q, scratch, queue);
    operand.global_scales = global_scales(q);
    return operand;
}

}  // namespace tilewright::detail::native
