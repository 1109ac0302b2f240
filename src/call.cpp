#include "call.hpp"

#include <cmath>

#include "checks.hpp"
#include "native/linear.hpp"
#include "packed_map.hpp"

namespace tilewright::detail {
namespace {

constexpr std::initializer_list<DType> output_types = {DType::bf16, DType::f16, DType::f32};

bool is_given(const ConstMatrixView& matrix) {
    return matrix.data || matrix.rows != 0 || matrix.cols != 0;
}

bool is_fp8(std::optional<Format> format) { return format && has_float_scales(*format); }

void check_input(const Input& x, const PackedView& w) {
    if (!x.quantized) {
        const ConstMatrixView typed{nullptr, x.plain.type};
        w.activations ? check_matrix("x", typed, {DType::bf16, DType::f16})
                      : check_matrix("x", typed, output_types);
    } else {
        const Format format = x.quantized->format;
        check_activations(*x.quantized);
        if (info(format).scaling == Scaling::none)
            fail("x is ", info(format).name, ", but must be a plain matrix or have scales");
        if (format == Format::fp8_block && w.activations != format) {
            fail("x is fp8_block, but that needs fp8_block weights packed for fp8 activations");
        }
        if (w.activations && format != *w.activations &&
            !(is_fp8(format) && is_fp8(w.activations))) {
            fail("x is ", info(format).name, ", but w was packed for ", info(*w.activations).name,
                 " activations");
        }
    }
    if (x.rows() < 0 || x.rows() > max_rows)
        fail("x has M = ", x.rows(), " rows, but the limits are 0 and ", max_rows);
    if (x.cols() != w.cols) {
        fail("x has K = ", x.cols(), " in its last dimension, but w of shape ",
             shape_text(w.rows, w.cols), " has K = ", w.cols);
    }
    check_device("x", x.device(), "w", w.device);
}

void check_options(const PackedView& w, const LinearOptions& options) {
    if (options.threads < 0) fail("threads is ", options.threads, ", but must be at least 0");
    const Gate& gate = options.gate;
    if (options.activation != Activation::swiglu) {
        if (gate != Gate{}) fail("gate is given, but activation is not swiglu");
    } else if (w.rows % 2 != 0) {
        fail("w has N = ", w.rows, ", but swiglu needs a multiple of 2");
    } else if (!std::isfinite(gate.alpha) || !std::isfinite(gate.offset) || !(gate.limit > 0)) {
        fail("gate has alpha ", gate.alpha, ", offset ", gate.offset, " and limit ", gate.limit,
             ", but the first two must be finite and the last above 0");
    }
    const bool has_short_sums =
        is_fp8(w.activations) && slab::find_pairing(w.format, DType::e4m3, true) >= 0;
    if (options.fast_accumulation && !has_short_sums) {
        fail("fast_accumulation is set for ", info(w.format).name, " weights and ",
             w.activations ? info(*w.activations).name : "16-bit",
             " activations, but needs nvfp4, mxfp4, fp8 or fp8_row weights packed for fp8");
    }
}

void check_beside_x(const char* name, const ConstMatrixView& matrix,
                    std::initializer_list<DType> types, int64_t rows, int64_t cols,
                    const Input& x) {
    check_matrix(name, matrix, types);
    check_shape(name, matrix, rows, cols);
    check_device(name, matrix.device, "x", x.device());
}

/// Rows that share a scale which is found from their values cannot be independent.
void check_rows_apart(const Input& x, const PackedView& w, const Output& y,
                      const LinearOptions& options) {
    if (!x.quantized && w.activations == Format::nvfp4 && !is_given(options.input_scale)) {
        fail(
            "batch_invariant is set, but all rows of x would share one nvfp4 scale: give the "
            "weights an input_scale, or use other activations");
    }
    if (!y.quantized) return;
    const Format format = y.quantized->format;
    if (format == Format::nvfp4 || format == Format::fp8 || format == Format::fp8_block) {
        fail("batch_invariant is set, but rows of an ", info(format).name,
             " result share a scale: use an MX format or fp8_row");
    }
}

}  // namespace

std::optional<Format> resolve_activations(Format format, int64_t cols,
                                          std::optional<Format> wanted) {
    if (!wanted) return {};
    check_weight_shape("x", *wanted, 0, cols);
    if (info(*wanted).scaling == Scaling::none) return {};
    if (wanted == Format::fp8) return format == Format::fp8_block ? format : Format::fp8_row;
    if (wanted == Format::fp8_block && format != Format::fp8_block) {
        fail("activations is fp8_block, but beside ", info(format).name, " weights must be fp8");
    }
    return wanted;
}

WeightOrder order_of(const PackedView& w, Target code) {
    if (!code.has(Feature::mma_bf16_m16n8k16) || w.rows == 0 || w.cols == 0)
        return WeightOrder::panels;
    if (native::find_pairing(w, code) >= 0) return WeightOrder::native;
    const bool at_fp8_rate = code.has(Feature::mma_e4m3_m16n8k32) && is_fp8(w.activations) &&
                             slab::find_pairing(w.format, DType::e4m3) >= 0;
    return at_fp8_rate ? WeightOrder::slabs_fp8 : WeightOrder::slabs;
}

XForm x_form(const Input& x, const PackedView& w) {
    // Quantized values widen to bf16.
    const DType given = x.quantized || w.activations ? DType::bf16 : x.plain.type;
    const int pitch = int(round_up(w.cols, XTerms::alignment));
    if (given == DType::f32)
        return {w.format == Format::fp16 ? DType::f16 : DType::bf16, {3, pitch}};
    if (given == DType::f16 && w.format == Format::bf16) return {DType::bf16, {2, pitch}};
    // Kernels on slabs split fp16 weights instead, which is exact.
    if (given == DType::bf16 && w.format == Format::fp16 && w.order == WeightOrder::native)
        return {DType::f16, {1, pitch}};
    return {given};
}

Call route(const Input& x, const PackedView& w, const LinearOptions& options, gpu::Facts facts) {
    check_input(x, w);
    check_options(w, options);
    Call call{Route::cpu, facts, {x.rows(), w.rows, w.cols, -1, facts.sm_count, w.experts}};
    call.problem.batch_invariant = options.batch_invariant;
    if (!w.device.is_gpu()) return call;
    const bool on_wgmma = facts.code.has(Feature::wgmma) && !sm80::claims(options.config);
    if (facts.code.has(Feature::wgmma) && !on_wgmma && !facts.has_mma_sync &&
        w.order != WeightOrder::panels) {
        fail("config is ", detail::quoted(options.config),
             ", but a build for sm_90a alone has no mma.sync kernels: rebuild with "
             "TILEWRIGHT_ARCHS=90a,90");
    }
    const auto [type, terms] = x_form(x, w);
    const DType operand = w.order == WeightOrder::slabs_fp8 ? DType::e4m3 : type;
    if (w.order == WeightOrder::native) {
        call.problem.pairing = native::find_pairing(w, facts.code);
        if (terms.pitch > 0) call.problem.k = int64_t(terms.count) * terms.pitch;
    } else if (w.order != WeightOrder::panels) {
        // Only wgmma gains from its short accumulator.
        call.problem.pairing =
            slab::find_pairing(w.format, operand, on_wgmma && options.fast_accumulation);
    }
    call.route = call.problem.pairing < 0 || x.rows() == 0 ? Route::plain
                 : w.order == WeightOrder::native          ? Route::native
                 : on_wgmma                                ? Route::sm90
                                                           : Route::sm80;
    if (call.problem.pairing < 0 && !options.config.empty() &&
        plain_name(options.config) != plain_config) {
        fail("config is ", detail::quoted(options.config), ", but this call runs only as '",
             plain_config, "'");
    }
    return call;
}

Call route(const Input& x, const PackedView& w, const LinearOptions& options) {
    check_packed(w);
    return route(x, w, options, w.device.is_gpu() ? gpu::facts(w.device) : gpu::Facts{});
}

Plan choose_plan(const Call& call, std::string_view config) {
    if (call.route == Route::native) {
        const slab::Problem& p = call.problem;
        return native::choose_plan({p.m, p.n, p.k, native::family_of(call.gpu.code), p.pairing,
                                    p.sm_count, p.experts, 1, p.batch_invariant},
                                   config);
    }
    if (call.route == Route::sm90) return sm90::choose_plan(call.problem, config);
    if (call.route == Route::sm80) return sm80::choose_plan(call.problem, call.gpu.target, config);
    return {};
}

std::size_t workspace_of(const Plan& plan) {
    if (const auto* own = std::get_if<native::Plan>(&plan)) return own->workspace_bytes;
    if (const auto* own = std::get_if<sm90::Plan>(&plan)) return own->workspace_bytes;
    if (const auto* own = std::get_if<sm80::Plan>(&plan)) return own->workspace_bytes;
    return 0;
}

void check_operands(const Input& x, const PackedView& w, const Output& y,
                    const LinearOptions& options) {
    const int64_t m = x.rows(), n = output_cols(w, options);
    const ConstMatrixView written = y.quantized ? y.quantized->codes : y.plain;
    if (!x.quantized) check_matrix("x", x.plain, {x.plain.type});
    if (y.quantized) {
        check_weight_shape("out", y.quantized->format, m, n);
        check_quantized_out(*y.quantized, y.quantized->format, m, n, 1, x.device());
    } else {
        check_beside_x("out", y.plain, output_types, m, n, x);
        check_writable("out", y.plain);
    }
    check_disjoint("out", written, "x", x.quantized ? x.quantized->codes : x.plain);

    if (is_given(options.bias)) {
        const int64_t rows = options.bias.rows == 1 ? 1 : std::max(w.experts, 1);
        check_beside_x("bias", options.bias, output_types, rows, w.rows, x);
        check_disjoint("out", written, "bias", options.bias);
    }
    if (const ConstMatrixView& residual = options.residual; is_given(residual)) {
        if (w.experts > 0)
            fail("residual is given, but w has ", w.experts, " experts and must have 0");
        check_beside_x("residual", residual, output_types, m, n, x);
        const bool is_y = residual.data == written.data && residual.type == written.type &&
                          residual.row_stride == written.row_stride &&
                          residual.col_stride == written.col_stride;
        if (!is_y) check_disjoint("out", written, "residual", residual);
    }
    if (is_given(options.offsets) != (w.experts > 0)) {
        fail("w has ", w.experts, " experts, but offsets ",
             w.experts ? "are missing: use grouped_linear" : "are given: pack a list");
    }
    if (w.experts > 0)
        check_beside_x("offsets", options.offsets, {DType::s32}, 1, w.experts + 1, x);
    if (is_given(options.input_scale)) {
        if (x.quantized || w.activations != Format::nvfp4) {
            fail("input_scale is given, but x is not being quantized to nvfp4");
        }
        check_beside_x("input_scale", options.input_scale, {DType::f32}, 1, 1, x);
    }
    if (options.batch_invariant) check_rows_apart(x, w, y, options);
}

}  // namespace tilewright::detail
