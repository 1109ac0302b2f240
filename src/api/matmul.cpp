// The general GEMM: checks its arguments, and describes the product.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "gemm/operands.hpp"
#include "plan/plan.hpp"

namespace tilewright {
namespace detail {
namespace {

/// Returns the view with the shape that scales in rows would have.
ConstMatrixView check_tiled_scales(const char* name, const ConstQuantizedView& q) {
    if (!has_byte_scales(q.format)) {
        fail(name, "_scales is tiled_128x4, but ", name, " is ", info(q.format).name,
             ", which has no block scales: leave it strided");
    }
    const ScaleIndex shape = scale_shape(q.format, q.rows(), q.cols());
    const int64_t needed = scale_128x4_bytes(shape.row, shape.col);
    const ConstMatrixView& given = q.scales;
    if (given.rows * given.cols != needed || given.col_stride != 1 ||
        (given.rows > 1 && given.row_stride != given.cols)) {
        fail(name, "'s scales have shape ", shape_text(given.rows, given.cols), " and strides ",
             shape_text(given.row_stride, given.col_stride), ", but in 128x4 order they must be ",
             needed, " contiguous bytes");
    }
    return {given.data, given.type, shape.row, shape.col, given.device};
}

Operand check_side(const char* name, const Input& input, ScaleLayout layout, int64_t stride,
                   int64_t batches) {
    const ConstQuantizedView q = input.quantized.value_or(plain_operand(input.plain));
    check_weight_shape(name, q.format, q.codes.rows, 0);
    const bool is_plain = info(q.format).scaling == Scaling::none;
    if (is_plain) {
        check_matrix(name, q.codes, {DType::bf16, DType::f16, DType::f32, DType::f64, DType::s8});
    }
    check_weight_shape(name, q.format, q.rows(), q.cols());
    ConstQuantizedView in_rows = q;
    if (layout != ScaleLayout::strided) in_rows.scales = check_tiled_scales(name, q);
    try {
        if (!Operand{q}.is_formatless() || q.format != Format::bf16 || is_given(q.scales) ||
            is_given(q.global_scale) || is_given(q.zero_points))
            check_quantized(in_rows);
    } catch (const Error& error) {
        throw Error(join(name, "'s ", error.what()), error.kind());
    }
    if (stride != 0 && !is_plain) {
        fail("batch.", name, "_stride is ", stride, ", but must be 0, as ", name, " is ",
             info(q.format).name, ": call matmul once for each quantized matrix");
    }
    if (batches > max_rows / std::max<int64_t>(q.rows(), 1)) {
        fail("the batch has ", batches, " matrices and ", name, " has ", q.rows(),
             " rows, but their product is limited to ", max_rows, ": split the batch");
    }
    return {q, batches > 1 ? stride : 0, layout != ScaleLayout::strided};
}

void check_pairing(const Gemm& gemm) {
    const auto name = [](const Operand& q) {
        return q.is_plain() ? info(q.codes.type).name : info(q.format).name;
    };
    const Operand &a = gemm.x, &b = gemm.w;
    if (a.is_formatless() != b.is_formatless() ||
        (a.is_formatless() && a.element() != b.element())) {
        fail<Error::Kind::type>("a is ", name(a), " and b is ", name(b),
                                ", but f32, f64 and s8 each go only with themselves: convert one");
    }
    if (gemm.tf32 && a.element() != DType::f32)
        fail("tf32 is set, but applies only to f32 operands, and a is ", name(a));
}

/// The types that out and c may have.
std::initializer_list<DType> result_types(const Gemm& gemm) {
    static constexpr std::initializer_list<DType> of_f64 = {DType::f64},
                                                  of_s8 = {DType::s32, DType::bf16, DType::f16,
                                                           DType::f32};
    if (!gemm.x.is_formatless() || gemm.x.element() == DType::f32) return float_types;
    return gemm.x.element() == DType::f64 ? of_f64 : of_s8;
}

/// That alpha, beta and c suit the arithmetic of a result of that type.
void check_arithmetic(const Gemm& gemm, DType out, const MatmulOptions& options) {
    if (is_given(options.device_alpha))
        check_matrix("alpha", options.device_alpha, {is_exact_result(out) ? out : DType::f32});
    if (is_given(options.c))
        is_exact_result(out) ? check_matrix("c", options.c, {out})
                             : check_matrix("c", options.c, float_types);
    if (out == DType::f64) return;
    for (const auto& [name, value] : {std::pair{"alpha", options.alpha}, {"beta", options.beta}}) {
        if (out == DType::s32 &&
            !(value == std::trunc(value) && value >= INT32_MIN && value <= INT32_MAX))
            fail(name, " is ", value, ", but for an s32 result must be an integer of 32 bits");
        if (std::isfinite(value) && std::abs(value) > FLT_MAX)
            fail(name, " is ", value, ", but must be within the range of float32");
    }
    if (out != DType::s32 && gemm.x.codes.type == DType::s8 && gemm.x.is_plain() &&
        gemm.k() > max_int8_depth) {
        fail("K is ", gemm.k(), ", but past ", max_int8_depth,
             " a sum of s8 products may wrap around: split K, or make the result s32");
    }
}

/// A view that covers a whole batch. Unless its matrices are evenly spaced rows, it also covers the
/// gaps between them.
ConstMatrixView hull(ConstMatrixView first, int64_t stride, int64_t batches) {
    if (batches == 1 || stride == 0 || first.rows == 0 || first.cols == 0) return first;
    if (stride == first.rows * first.row_stride) {
        first.rows *= batches;
        return first;
    }
    const int64_t last = (batches - 1) * stride + (first.rows - 1) * first.row_stride +
                         (first.cols - 1) * first.col_stride;
    return {first.data, first.type, 1, last + 1, first.device};
}

}  // namespace

Gemm describe_matmul(const Input& a, const Input& b, const MatmulOptions& options) {
    const MatmulBatch& batch = options.batch;
    if (std::min({batch.count, batch.a_stride, batch.b_stride, batch.c_stride, batch.out_stride}) <
        0) {
        fail("batch has count ", batch.count, " and strides ", batch.a_stride, ", ", batch.b_stride,
             ", ", batch.c_stride, " and ", batch.out_stride, ", but none may be negative");
    }
    check_threads(options.threads);
    Gemm gemm{.x = check_side("a", a, options.a_scales, batch.a_stride, batch.count),
              .w = check_side("b", b, options.b_scales, batch.b_stride, batch.count),
              .batches = batch.count,
              .epilogue = {.y = {},
                           .alpha = float(options.alpha),
                           .beta = float(options.beta),
                           .device_alpha = static_cast<const float*>(options.device_alpha.data),
                           .c = options.c,
                           .y_stride = batch.out_stride,
                           .c_stride = batch.c_stride,
                           .exact_alpha = options.alpha,
                           .exact_beta = options.beta},
              .tf32 = options.tf32};
    check_pairing(gemm);
    if (gemm.k() != b.cols()) {
        fail("a of shape ", shape_text(gemm.m(), gemm.k()), " has K = ", gemm.k(),
             ", but b of shape ", shape_text(gemm.n(), b.cols()), " has K = ", b.cols(),
             ": the product is a @ b.T, so pass b as [N, K]");
    }
    const Device device = a.device();
    check_device("b", b.device(), "a", device);
    if (is_given(options.device_alpha))
        check_operand("alpha", options.device_alpha, {DType::f32, DType::f64, DType::s32}, 1, 1,
                      device, "a");
    if (is_given(options.c)) {
        check_operand("c", options.c, result_types(gemm), gemm.m(), gemm.n(), device, "a");
    } else if (options.beta != 0 && (gemm.m() > 0 || gemm.n() > 0)) {
        fail("beta is ", number_text(options.beta), ", but there is no c: pass c, or leave beta 0");
    }
    gemm.gpu = facts_of(device);
    return gemm;
}

void check_product_out(const Gemm& gemm, const MatrixView& out, const MatmulOptions& options) {
    const MatmulBatch& batch = options.batch;
    check_shape("out", out, gemm.m(), gemm.n());
    check_device("out", out.device, "a", gemm.device());
    if (batch.count == 0) return;
    check_matrix("out", out, result_types(gemm));
    check_arithmetic(gemm, out.type, options);
    check_writable("out", out, batch.count, batch.out_stride);

    const ConstMatrixView written = hull(out, batch.out_stride, batch.count);
    for (const auto& [name, q] : {std::pair{"a", gemm.x}, std::pair{"b", gemm.w}}) {
        check_disjoint("out", written, name, hull(q.codes, q.batch_stride, batch.count));
        check_disjoint("out", written, name, q.scales);
        check_disjoint("out", written, name, q.global_scale);
        check_disjoint("out", written, name, q.zero_points);
    }
    check_disjoint("out", written, "alpha", options.device_alpha);
    const bool is_out =
        is_same_matrix(options.c, out) && (batch.count == 1 || batch.c_stride == batch.out_stride);
    if (options.beta != 0 && !is_out) {
        check_disjoint("out", written, "c", hull(options.c, batch.c_stride, batch.count));
    }
}

Gemm arranged(Gemm gemm, Steps& steps) {
    if (needs_terms(gemm)) return in_terms(gemm, steps);
    const Format a = gemm.x.format, b = gemm.w.format;
    if (find_pair(a, b, gemm.gpu.code) >= 0 || find_pair(b, a, gemm.gpu.code) < 0) return gemm;
    std::swap(gemm.x, gemm.w);
    gemm.epilogue.c = transposed(gemm.epilogue.c);
    gemm.epilogue.y = transposed(gemm.epilogue.y);
    return gemm;
}

std::size_t matmul_if_ready(const Input& a, const Input& b, const MatrixView& out,
                            const MatmulOptions& options, Stream stream) {
    Gemm gemm = describe_matmul(a, b, options);
    check_product_out(gemm, out, options);
    gemm.epilogue.y = out;
    Steps steps(out.device, options.workspace);
    add_steps(arranged(gemm, steps), steps);
    return run_if_ready(steps, options.workspace, {out.device, stream, true, options.threads});
}

}  // namespace detail

using namespace detail;

std::size_t matmul_workspace_bytes(const Input& a, const Input& b, const MatmulOptions& options) {
    Steps steps(a.device(), {});
    add_steps(arranged(describe_matmul(a, b, options), steps), steps);
    return steps.workspace_bytes();
}

void matmul_into(const Input& a, const Input& b, const MatrixView& out,
                 const MatmulOptions& options, Stream stream) {
    check_bytes("workspace", options.workspace, matmul_if_ready(a, b, out, options, stream));
}

}  // namespace tilewright
