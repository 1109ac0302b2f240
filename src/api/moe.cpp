// Grouped products, between the jobs that bring their rows together and send the results back.
#include "tilewright/gemm/moe.hpp"

#include <algorithm>

#include "api/checks.hpp"
#include "api/internal.hpp"

namespace tilewright {

using namespace detail;

namespace {

void check_bias(const char* name, const ConstMatrixView& bias, const PackedView& w) {
    if (is_given(bias))
        check_operand(name, bias, float_types, bias.rows == 1 ? 1 : w.experts, w.rows, w.device);
}

void check_stack(const char* name, const PackedView& w, Device device) {
    check_packed(w);
    if (w.experts < 1 || w.experts > max_experts) {
        fail(name, " has ", w.experts, " experts, but needs 1 to ", max_experts, ": pack a list");
    }
    check_device(name, w.device, "x", device);
}

void check_layer(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
                 const MoeOptions& options) {
    const auto& [gate_up, down] = w;
    check_matrix("x", x, {DType::bf16, DType::f16});
    check_stack("gate_up", gate_up, x.device);
    check_stack("down", down, x.device);
    if (down.experts != gate_up.experts)
        fail("down has ", down.experts, " experts, but gate_up has ", gate_up.experts);
    if (x.cols != gate_up.cols)
        fail("x has K = ", x.cols, " in its last dimension, but gate_up has K = ", gate_up.cols);
    const bool gates = is_gated(options.activation);
    if (gate_up.rows != (gates ? 2 : 1) * down.cols) {
        fail("gate_up has N = ", gate_up.rows, " and down has K = ", down.cols, ", but ",
             gates ? "a gated activation needs N = 2 K" : "one without a gate needs N = K");
    }
    check_bias("gate_up_bias", options.gate_up_bias, gate_up);
    check_bias("down_bias", options.down_bias, down);

    const auto& [ids, weights] = routing;
    check_operand("expert_ids", ids, {DType::s32, DType::s64}, x.rows, ids.cols, x.device);
    check_operand("expert_weights", weights, float_types, ids.rows, ids.cols, x.device);
    if (double(ids.rows) * double(std::max<int64_t>(ids.cols, 1)) > double(max_rows)) {
        fail("expert_ids has shape ", shape_text(ids.rows, ids.cols), ", but the limit is ",
             max_rows, " ids: split M");
    }
}

void add_moe(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
             const MatrixView& y, const MoeOptions& options, Steps& steps) {
    check_layer(x, w, routing, options);
    const int64_t slots = x.rows * routing.expert_ids.cols;
    const auto take = [&](int64_t cols) { return steps.take(x.type, slots, cols, moe_piece); };
    const MatrixView offsets = steps.take(DType::s32, 1, w.down.experts + 1),
                     hidden = take(w.down.cols);
    auto* const rows = steps.take<int32_t>(slots);
    // The results replace the gathered tokens.
    MatrixView gathered = take(std::max(x.cols, w.down.rows)), results = gathered;
    gathered.cols = x.cols;
    results.cols = w.down.rows;

    const auto multiply = [&](const MatrixView& from, const PackedView& by, const MatrixView& to,
                              LinearOptions own) {
        own.offsets = offsets;
        own.fast_accumulation = options.fast_accumulation;
        own.threads = options.threads;
        own.batch_invariant = options.batch_invariant;
        const Gemm gemm = describe_linear(from, by, own);
        if (is_gated(own.activation) && to.cols == by.rows) own.activation = Activation::none;
        if (y.data && !options.workspace.empty()) check_operands(from, by, to, own);
        steps.in_own_scope([&] { add_linear(gemm, to, own, steps); });
    };
    const bool has_halves =
        is_gated(options.activation) && !options.gate.interleaved && hidden.cols > 0;
    const MatrixView sums = has_halves ? take(w.gate_up.rows) : hidden;
    ConstMatrixView shares = routing.expert_weights;
    if (slots > 0) {
        steps.add_job(Gather{x, routing.expert_ids, w.down.experts,
                             static_cast<int32_t*>(offsets.data), rows, gathered});
    }
    if (options.weights_on_input) {
        steps.add_job(WeighRows{gathered, rows, shares});
        shares.data = nullptr;
    }
    multiply(gathered, w.gate_up, sums,
             {.bias = options.gate_up_bias,
              .activation = options.activation,
              .gate = options.gate,
              .input_scale = options.gate_up_input_scale});
    if (has_halves && slots > 0) {
        const auto half = [&](int64_t col) { return sub_matrix(sums, 0, col, slots, hidden.cols); };
        steps.add_job(
            GateHalves{half(0), half(hidden.cols), {hidden, {}, options.activation, options.gate}});
    }
    multiply(hidden, w.down, results,
             {.bias = options.down_bias, .input_scale = options.down_input_scale});
    if (y.rows > 0 && y.cols > 0) steps.add_job(Combine{results, rows, shares, y});
}

void add_masked(const ConstMatrixView& x, const PackedView& w, const ConstMatrixView& counts,
                const MatrixView& y, LinearOptions options, Steps& steps) {
    describe_linear(x, w, options);
    check_matrix("x", x, float_types);
    check_stack("w", w, x.device);
    check_operand("counts", counts, {DType::s32}, 1, w.experts, x.device);
    check_out(y, float_types, x.rows, output_cols(w, options), x.device);
    if (is_given(options.offsets)) fail("offsets and counts are given, but only one may be");
    if (x.rows % w.experts != 0)
        fail("x has ", x.rows, " rows, but needs as many for each of ", w.experts, " experts");

    const int capacity = int(x.rows / w.experts);
    auto* const offsets = steps.take<int32_t>(w.experts + 1);
    const MatrixView rows = steps.take(x.type, x.rows, x.cols, moe_piece),
                     results = steps.take(y.type, y.rows, y.cols, moe_piece);
    options.offsets = {offsets, DType::s32, 1, w.experts + 1, x.device};
    if (!options.workspace.empty()) check_operands(rows, w, results, options);
    steps.add_job(MaskedOffsets{counts, capacity, offsets});
    steps.add_job(MaskedCopy{x, rows, offsets, capacity, true});
    add_linear(tuned(describe_linear(rows, w, options)), results, options, steps);
    steps.add_job(MaskedCopy{results, y, offsets, capacity, false});
}

}  // namespace

std::size_t moe_workspace_bytes(const ConstMatrixView& x, const MoeWeights& w,
                                const MoeRouting& routing, const MoeOptions& options) {
    Steps steps(x.device, {});
    add_moe(x, w, routing, {}, options, steps);
    return steps.workspace_bytes();
}

void moe_into(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
              const MatrixView& y, const MoeOptions& options, Stream stream) {
    Steps steps(x.device, options.workspace);
    add_moe(x, w, routing, y, options, steps);
    check_bytes("workspace", options.workspace, steps.workspace_bytes());
    check_out(y, float_types, x.rows, w.down.rows, x.device);
    check_disjoint("out", y, "expert_weights", routing.expert_weights);
    steps.run({x.device, stream, !w.gate_up.was_written && !w.down.was_written, options.threads});
}

std::size_t masked_workspace_bytes(const ConstMatrixView& x, const PackedView& w,
                                   const ConstMatrixView& counts, const MatrixView& y,
                                   const LinearOptions& options) {
    Steps steps(x.device, {});
    LinearOptions sizing = options;
    sizing.workspace = {};
    add_masked(x, w, counts, y, sizing, steps);
    return steps.workspace_bytes();
}

void masked_linear_into(const ConstMatrixView& x, const PackedView& w,
                        const ConstMatrixView& counts, const MatrixView& y,
                        const LinearOptions& options, Stream stream) {
    Steps steps(x.device, options.workspace);
    add_masked(x, w, counts, y, options, steps);
    check_bytes("workspace", options.workspace, steps.workspace_bytes());
    steps.run({x.device, stream, !w.was_written, options.threads});
}

}  // namespace tilewright
