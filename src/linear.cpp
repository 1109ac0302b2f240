// The main job: validate, plan, launch.
#include "cpu/linear.hpp"

#include "checks.hpp"
#include "packed_map.hpp"
#include "route.hpp"

namespace tilewright {

using namespace detail;

void detail::check_activations(const ConstMatrixView& x) {
    check_matrix("x", {nullptr, x.type}, {DType::bf16, DType::f16});
    if (x.rows < 0 || x.rows > max_rows) {
        fail("x has M = ", x.rows, " rows, but the limits are 0 and ", max_rows);
    }
}

void detail::check_plain_config(std::string_view config) {
    if (!config.empty() && plain_name(config) != plain_config) {
        fail("config is ", detail::quoted(config), ", but these weights run only as '",
             plain_config, "'");
    }
}

Call detail::route(const ConstMatrixView& x, const PackedView& w, const LinearOptions& options) {
    check_activations(x);
    check_packed(w);
    if (x.cols != w.cols) {
        fail("x has K = ", x.cols, " in its last dimension, but w of shape ",
             shape_text(w.rows, w.cols), " has K = ", w.cols);
    }
    check_device("x", x.device, "w", w.device);
    if (options.threads < 0) fail("threads is ", options.threads, ", but must be at least 0");

    Call call{Route::cpu, {x.rows, w.rows, w.cols, w.format, x.type, 0}, {}, 0};
    if (!w.device.is_gpu()) return call;
    const gpu::Facts facts = gpu::facts(w.device);
    call.target = facts.target;
    call.problem.sm_count = facts.sm_count;
    if (w.order == WeightOrder::panels) {
        check_plain_config(options.config);
        call.route = Route::plain;
    } else if (!facts.target.has(Feature::wgmma)) {
        fail("w was packed for sm_90a, but ", device_name(w.device), " is ",
             facts.target.name().c_str(), ": pack it again there");
    } else if (call.is_empty()) {
        call.route = Route::plain;
    } else {
        call.route = Route::sm90;
        if (!sm90::suits_tma(x)) call.realigned_bytes = round_up(x.rows * x.cols * 2, 128);
    }
    return call;
}

std::size_t workspace_bytes(const ConstMatrixView& x, const PackedView& w,
                            const LinearOptions& options) {
    const Call call = route(x, w, options);
    if (call.route == Route::cpu) return cpu::workspace_bytes(x.rows, x.cols);
    if (call.route == Route::plain) return 0;
    return call.realigned_bytes + sm90::choose_plan(call.problem, options.config).workspace_bytes;
}

void linear_into(const ConstMatrixView& x, const PackedView& w, const MatrixView& y,
                 const LinearOptions& options, Stream stream) {
    const Call call = route(x, w, options);
    check_matrix("x", x, {x.type});
    check_matrix("out", y, {x.type});
    check_shape("out", y, x.rows, w.rows);
    check_device("out", y.device, "x", x.device);
    check_writable("out", y);
    check_disjoint("out", y, "x", x);
    const ConstMatrixView& bias = options.bias;
    if (bias.data || bias.rows != 0 || bias.cols != 0) {
        check_matrix("bias", bias, {x.type, DType::f32});
        check_shape("bias", bias, 1, w.rows);
        check_device("bias", bias.device, "x", x.device);
        check_disjoint("out", y, "bias", bias);
    }

    const Queue queue{x.device, stream};
    const PackedMap map(w);
    if (call.route == Route::cpu) {
        check_bytes("workspace", options.workspace, cpu::workspace_bytes(x.rows, x.cols));
        return cpu::linear(x, map.panels(w.data), y, options);
    }
    if (call.route == Route::plain) return queue.run(PanelLinear{x, map.panels(w.data), bias, y});

    const sm90::Plan plan = sm90::choose_plan(call.problem, options.config);
    check_bytes("workspace", options.workspace, call.realigned_bytes + plan.workspace_bytes);
    ConstMatrixView readable = x;
    if (call.realigned_bytes > 0) {
        const MatrixView copy{options.workspace.data(), x.type, x.rows, x.cols, x.device};
        queue.run(Convert{x, copy});
        readable = copy;
    }
    gpu::launch_sm90(plan, readable, map.sm90_weights(w.data), bias, y,
                     options.workspace.data() + call.realigned_bytes, queue);
}

}  // namespace tilewright
