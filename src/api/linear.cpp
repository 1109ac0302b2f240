// The main job: checks its arguments, and describes the product.
#include <cmath>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "gemm/operands.hpp"
#include "gemm/packed_map.hpp"
#include "plan/plan.hpp"

namespace tilewright {
namespace detail {
namespace {

void check_not_int4(const char* name, Format format) {
    if (is_int4(format))
        fail(name, " is ", info(format).name,
             ", but only weights may be: use fp8, int8, nvfp4 or an MX format");
}

void check_input(const Input& x, const PackedView& w) {
    if (!x.quantized) {
        const ConstMatrixView typed{nullptr, x.plain.type};
        w.activations ? check_matrix("x", typed, {DType::bf16, DType::f16})
                      : check_matrix("x", typed, float_types);
    } else {
        const Format format = x.quantized->format;
        check_activations(*x.quantized);
        check_not_int4("x", format);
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
    check_threads(options.threads);
    const Gate& gate = options.gate;
    if (!is_gated(options.activation)) {
        if (gate != Gate{}) fail("gate is given, but activation is not swiglu or geglu");
    } else if (options.activation != Activation::swiglu && gate.alpha != 1) {
        fail("gate has alpha ", gate.alpha, ", but only swiglu takes another than 1");
    } else if (w.rows % 2 != 0) {
        fail("w has N = ", w.rows, ", but a gated activation needs a multiple of 2");
    } else if (!std::isfinite(gate.alpha) || !std::isfinite(gate.offset) || !(gate.limit > 0)) {
        fail("gate has alpha ", gate.alpha, ", offset ", gate.offset, " and limit ", gate.limit,
             ", but the first two must be finite and the last above 0");
    }
    const bool has_short_sums =
        is_fp8(w.activations) && dequant::find_types({w.format}, DType::e4m3, true) >= 0;
    if (options.fast_accumulation && !has_short_sums) {
        fail("fast_accumulation is set for ", info(w.format).name, " weights and ",
             w.activations ? info(*w.activations).name : "16-bit",
             " activations, but needs nvfp4, mxfp4, fp8 or fp8_row weights packed for fp8");
    }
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
    check_not_int4("activations", *wanted);
    check_weight_shape("x", wanted == Format::nvfp4x2 ? Format::nvfp4 : *wanted, 0, cols);
    if (info(*wanted).scaling == Scaling::none) return {};
    if (wanted == Format::fp8) return format == Format::fp8_block ? format : Format::fp8_row;
    if (wanted == Format::fp8_block && format != Format::fp8_block) {
        fail("activations is fp8_block, but beside ", info(format).name, " weights must be fp8");
    }
    return wanted;
}

Gemm describe_linear(const Input& x, const PackedView& w, const LinearOptions& options,
                     const std::optional<gpu::Facts>& gpu) {
    if (!gpu) check_packed(w);
    check_input(x, w);
    check_options(w, options);
    return {
        .x = x.quantized ? Operand{*x.quantized} : plain_operand(x.plain),
        .w = {},
        .packed = w,
        .experts = {static_cast<const int32_t*>(options.offsets.data), options.offsets.col_stride,
                    w.experts, w.experts > 0 ? PackedMap(w).bytes() : 0},
        .input_scale = options.input_scale,
        .fast_accumulation = options.fast_accumulation,
        .batch_invariant = options.batch_invariant,
        .config = options.config,
        .norm = options.norm,
        .gpu = gpu ? *gpu : facts_of(w.device)};
}

void check_operands(const Input& x, const PackedView& w, const Output& y,
                    const LinearOptions& options) {
    const int64_t m = x.rows(), n = output_cols(w, options);
    const ConstMatrixView written = y.quantized ? y.quantized->codes : y.plain;
    if (!x.quantized) check_matrix("x", x.plain, {x.plain.type});
    if (y.quantized) {
        check_not_int4("out's format", y.quantized->format);
        check_weight_shape("out", y.quantized->format, m, n);
        check_quantized_out(*y.quantized, y.quantized->format, m, n, 1, x.device());
    } else {
        check_out(y.plain, float_types, m, n, x.device());
    }
    check_disjoint("out", written, "x", x.quantized ? x.quantized->codes : x.plain);

    if (is_given(options.bias)) {
        const int64_t rows = options.bias.rows == 1 ? 1 : std::max(w.experts, 1);
        check_operand("bias", options.bias, float_types, rows, w.rows, x.device());
        check_disjoint("out", written, "bias", options.bias);
    }
    if (const ConstMatrixView& residual = options.residual; is_given(residual)) {
        if (w.experts > 0)
            fail("residual is given, but w has ", w.experts, " experts and must have 0");
        check_operand("residual", residual, float_types, m, n, x.device());
        if (!is_same_matrix(residual, written))
            check_disjoint("out", written, "residual", residual);
    }
    if (is_given(options.offsets) != (w.experts > 0)) {
        fail("w has ", w.experts, " experts, but offsets ",
             w.experts ? "are missing: use grouped_linear" : "are given: pack a list");
    }
    if (w.experts > 0)
        check_operand("offsets", options.offsets, {DType::s32}, 1, w.experts + 1, x.device());
    if (is_given(options.input_scale)) {
        if (x.quantized || w.activations != Format::nvfp4) {
            fail("input_scale is given, but x is not being quantized to nvfp4");
        }
        check_operand("input_scale", options.input_scale, {DType::f32}, 1, 1, x.device());
    }
    if (const auto& [weight, eps] = options.norm; is_given(weight)) {
        if (x.quantized) fail("norm is given, but x is quantized: pass the plain x");
        check_operand("norm's weight", weight, float_types, 1, w.cols, x.device());
        check_disjoint("out", written, "norm's weight", weight);
        if (!(eps >= 0 && std::isfinite(eps)))
            fail("norm's eps is ", number_text(eps), ", but must be finite and at least 0");
    }
    if (options.batch_invariant) check_rows_apart(x, w, y, options);
}

void add_linear(Gemm gemm, const Output& y, const LinearOptions& options, Steps& steps) {
    const DType natural = gemm.x.is_plain() ? gemm.x.codes.type : DType::bf16;
    const MatrixView plain = y.quantized ? steps.take(natural, gemm.m(), y.cols()) : y.plain;
    Epilogue epilogue{.y = plain,
                      .activation = options.activation,
                      .gate = options.gate,
                      .beta = options.residual.data ? 1.0f : 0,
                      .c = options.residual};
    const bool gates_halves = epilogue.gates() && !options.gate.interleaved;
    gemm.epilogue = gates_halves ? Epilogue{steps.take(DType::f32, gemm.m(), gemm.n())} : epilogue;
    gemm.epilogue.bias = options.bias;
    if (options.bias.rows == 1) gemm.epilogue.bias.row_stride = 0;
    add_steps(normalized(gemm, steps), steps);
    if (gates_halves) steps.add_job(SplitGate{gemm.epilogue.y, epilogue});
    if (!y.quantized) return;
    steps.add([job = Quantize{plain, *y.quantized}](const Queue& queue) {
        run_quantize(job, false, queue);
    });
}

std::size_t linear_if_ready(const Input& x, const PackedView& w, const Output& y,
                            const LinearOptions& options, Stream stream) {
    const Gemm gemm = tuned(describe_linear(x, w, options));
    check_operands(x, w, y, options);
    Steps steps(w.device, options.workspace);
    add_linear(gemm, y, options, steps);
    return run_if_ready(steps, options.workspace,
                        {w.device, stream, !w.was_written, options.threads});
}

void run_custom(const ConstMatrixView& x, const PackedView& w, const CustomEpilogue& custom,
                Stream stream) {
    Gemm gemm = describe_linear(x, w, {});
    check_matrix("x", x, {custom.type});
    if (gemm.is_empty()) return;
    gemm.custom = &custom;
    Steps steps(w.device, {});
    const Plan plan = choose_plan(gemm);
    add_steps(gemm, plan, steps);
    if (plan.tiling->tokens == 0 || kernel_format(w.format) != kernel_format(custom.format) ||
        w.activations || w.experts > 0 || is_sparse(w) || steps.workspace_bytes() > 0) {
        fail("linear_with was compiled for ", info(custom.format).name, ", and w is ",
             info(w.format).name, " on ", device_name(w.device),
             ": it needs one dense layer on a GPU from Ampere on, packed without options, and x "
             "with dense, 16-byte aligned rows, of w's type if that has 16 bits");
    }
    if (!gpu::can_launch(Launch(gemm, plan).kernel, plan.tiling->threads, w.device)) {
        fail<Error::Kind::runtime>("linear_with was not compiled for ", device_name(w.device),
                                   ": compile the file that calls it for ",
                                   to_string(gemm.gpu.target));
    }
    steps.run({w.device, stream, !w.was_written});
}

}  // namespace detail

using namespace detail;

std::size_t workspace_bytes(const Input& x, const PackedView& w, const Output& y,
                            const LinearOptions& options) {
    Steps steps(w.device, {});
    add_linear(tuned(describe_linear(x, w, options)), y, options, steps);
    return steps.workspace_bytes();
}

std::size_t workspace_bytes(const Input& x, const PackedView& w, const LinearOptions& options) {
    return workspace_bytes(x, w, MatrixView{}, options);
}

void linear_into(const Input& x, const PackedView& w, const Output& y, const LinearOptions& options,
                 Stream stream) {
    check_bytes("workspace", options.workspace, linear_if_ready(x, w, y, options, stream));
}

}  // namespace tilewright
