// A mixture-of-experts layer: gather, two grouped products, and a weighted sum.
#include "tilewright/gemm/moe.hpp"

#include <algorithm>

#include "call.hpp"
#include "checks.hpp"
#include "moe/backends.hpp"
#include "packed_map.hpp"
#include "scratch.hpp"

namespace tilewright {

using namespace detail;
using namespace detail::mixture;

namespace {

constexpr std::initializer_list<DType> float_types = {DType::bf16, DType::f16, DType::f32};

void check_bias(const char* name, const ConstMatrixView& bias, const PackedView& w) {
    if (!bias.data && bias.rows == 0 && bias.cols == 0) return;
    check_matrix(name, bias, float_types);
    check_shape(name, bias, bias.rows == 1 ? 1 : w.experts, w.rows);
    check_device(name, bias.device, "x", w.device);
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
    const bool is_gated = options.activation == Activation::swiglu;
    if (gate_up.rows != (is_gated ? 2 : 1) * down.cols) {
        fail("gate_up has N = ", gate_up.rows, " and down has K = ", down.cols, ", but ",
             is_gated ? "swiglu needs N = 2 K" : "an activation other than swiglu needs N = K");
    }
    check_bias("gate_up_bias", options.gate_up_bias, gate_up);
    check_bias("down_bias", options.down_bias, down);

    const auto& [ids, weights] = routing;
    check_matrix("expert_ids", ids, {DType::s32, DType::s64});
    check_shape("expert_ids", ids, x.rows, ids.cols);
    check_device("expert_ids", ids.device, "x", x.device);
    check_matrix("expert_weights", weights, float_types);
    check_shape("expert_weights", weights, ids.rows, ids.cols);
    check_device("expert_weights", weights.device, "x", x.device);
    if (double(ids.rows) * double(std::max<int64_t>(ids.cols, 1)) > double(max_rows)) {
        fail("expert_ids has shape ", shape_text(ids.rows, ids.cols), ", but the limit is ",
             max_rows, " ids: split M");
    }
}

/// Where the steps of a call leave their results, and the options of its two products.
struct Layer {
    Layer(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
          const MoeOptions& options, Scratch scratch) {
        check_layer(x, w, routing, options);
        const auto take = [&](DType type, int64_t count, int64_t cols) {
            MatrixView matrix = scratch.matrix(type, count, round_up(cols, Piece::size), x.device);
            matrix.cols = cols;
            return matrix;
        };
        const int64_t slots = x.rows * routing.expert_ids.cols;
        offsets = take(DType::s32, 1, w.down.experts + 1);
        rows = take(DType::s32, 1, slots);
        sums = hidden = take(x.type, slots, w.down.cols);
        // The results replace the gathered tokens.
        gathered = results = take(x.type, slots, std::max(x.cols, w.down.rows));
        gathered.cols = x.cols;
        results.cols = w.down.rows;

        first = second = {.offsets = offsets,
                          .fast_accumulation = options.fast_accumulation,
                          .threads = options.threads,
                          .batch_invariant = options.batch_invariant};
        first.bias = options.gate_up_bias;
        first.input_scale = options.gate_up_input_scale;
        first.activation = options.activation;
        first.gate = options.gate;
        second.bias = options.down_bias;
        second.input_scale = options.down_input_scale;
        has_halves = options.activation == Activation::swiglu && !options.gate.interleaved &&
                     hidden.cols > 0;
        if (has_halves) {
            route(gathered, w.gate_up, first);  // checks the gate
            first.activation = Activation::none;
            first.gate = {};
            sums = take(x.type, slots, w.gate_up.rows);
        }

        const std::size_t rest = std::max(workspace_bytes(gathered, w.gate_up, sums, first),
                                          workspace_bytes(hidden, w.down, results, second));
        first.workspace = second.workspace = {scratch.rest(), scratch.rest() ? rest : 0};
        bytes = scratch.used() + rest;
    }

    MatrixView offsets, rows, gathered, sums, hidden, results;
    bool has_halves;  ///< whether `sums` are yet to be gated, or are `hidden` itself
    LinearOptions first, second;
    std::size_t bytes;
};

}  // namespace

std::size_t moe_workspace_bytes(const ConstMatrixView& x, const MoeWeights& w,
                                const MoeRouting& routing, const MoeOptions& options) {
    return Layer(x, w, routing, options, {}).bytes;
}

void moe_into(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
              const MatrixView& y, const MoeOptions& options, Stream stream) {
    const Layer layer(x, w, routing, options,
                      options.workspace.empty() ? Scratch() : Scratch(options.workspace));
    check_bytes("workspace", options.workspace, layer.bytes);
    check_matrix("out", y, float_types);
    check_shape("out", y, x.rows, w.down.rows);
    check_device("out", y.device, "x", x.device);
    check_writable("out", y);
    check_disjoint("out", y, "expert_weights", routing.expert_weights);
    if (y.rows == 0 || y.cols == 0) return;

    auto* const rows = static_cast<int32_t*>(layer.rows.data);
    const auto run = [&](const auto& step) {
        x.device.is_gpu() ? gpu::run(step, {x.device, stream}) : cpu::run(step, options.threads);
    };
    if (routing.expert_ids.cols > 0) {
        run(Gather{x, routing.expert_ids, w.down.experts, static_cast<int32_t*>(layer.offsets.data),
                   rows, layer.gathered});
        linear_into(layer.gathered, w.gate_up, layer.sums, layer.first, stream);
        if (const MatrixView& hidden = layer.hidden; layer.has_halves) {
            const auto half = [&](int64_t col) {
                return sub_matrix(layer.sums, 0, col, hidden.rows, hidden.cols);
            };
            run(GateHalves{
                half(0), half(hidden.cols), {.y = hidden, .gate = options.gate}, hidden});
        }
        linear_into(layer.hidden, w.down, layer.results, layer.second, stream);
    }
    run(Combine{layer.results, rows, routing.expert_weights, y});
}

Matrix moe(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
           const MoeOptions& options, Stream stream) {
    const std::size_t needed = moe_workspace_bytes(x, w, routing, options);
    const Buffer scratch(options.workspace.empty() ? needed : 0, x.device);
    MoeOptions supplied = options;
    if (options.workspace.empty()) supplied.workspace = scratch.bytes();
    Matrix y(x.type, x.rows, w.down.rows, x.device);
    moe_into(x, w, routing, y.view(), supplied, stream);
    if (options.workspace.empty()) Queue{x.device, stream}.finish();
    return y;
}

}  // namespace tilewright
