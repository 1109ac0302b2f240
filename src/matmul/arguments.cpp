// Checks the arguments of `matmul`.
#include "matmul/arguments.hpp"

#include <algorithm>
#include <array>

#include "checks.hpp"

namespace tilewright::detail {
namespace {

bool is_given(const ConstMatrixView& matrix) {
    return matrix.data || matrix.rows != 0 || matrix.cols != 0;
}

void check_result_type(const char* name, const ConstMatrixView& matrix) {
    check_matrix(name, matrix, {DType::bf16, DType::f16, DType::f32});
}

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

BatchedOperand check_operand(const char* name, const ConstQuantizedView& q, ScaleLayout layout,
                             int64_t stride, int64_t batches) {
    check_weight_shape(name, q.format, q.codes.rows, 0);
    const bool is_plain = info(q.format).scaling == Scaling::none;
    if (is_plain) check_matrix(name, q.codes, {DType::bf16, DType::f16});
    check_weight_shape(name, q.format, q.rows(), q.cols());
    ConstQuantizedView in_rows = q;
    if (layout != ScaleLayout::strided) in_rows.scales = check_tiled_scales(name, q);
    try {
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
    return {q, batches > 1 ? stride : 0};
}

/// A view that covers a whole batch. Unless the members are evenly spaced rows, it also covers the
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

void check_members_apart(const MatrixView& out, const MatmulBatch& batch) {
    if (out.rows == 0 || out.cols == 0) return;
    std::array<std::array<int64_t, 2>, 3> modes{
        {{batch.out_stride, batch.count}, {out.row_stride, out.rows}, {out.col_stride, out.cols}}};
    std::sort(modes.begin(), modes.end());
    int64_t reach = 0;
    for (const auto [stride, extent] : modes) {
        if (extent > 1 && stride <= reach) {
            fail("out has a batch stride of ", batch.out_stride, ", which makes its ", batch.count,
                 " matrices of shape ", shape_text(out.rows, out.cols), " and strides ",
                 shape_text(out.row_stride, out.col_stride), " overlap: make it contiguous");
        }
        reach += (extent - 1) * stride;
    }
}

bool is_out_itself(const ConstMatrixView& c, const MatrixView& out, const MatmulBatch& batch) {
    return c.data == out.data && c.type == out.type &&
           (c.rows == 1 || c.row_stride == out.row_stride) &&
           (c.cols == 1 || c.col_stride == out.col_stride) &&
           (batch.count == 1 || batch.c_stride == batch.out_stride);
}

}  // namespace

Product check_product(const MatmulOperand& a, const MatmulOperand& b,
                      const MatmulOptions& options) {
    const MatmulBatch& batch = options.batch;
    if (std::min({batch.count, batch.a_stride, batch.b_stride, batch.c_stride, batch.out_stride}) <
        0) {
        fail("batch has count ", batch.count, " and strides ", batch.a_stride, ", ", batch.b_stride,
             ", ", batch.c_stride, " and ", batch.out_stride, ", but none may be negative");
    }
    if (options.threads < 0) fail("threads is ", options.threads, ", but must be at least 0");
    const Product product{
        check_operand("a", a.view, options.a_scales, batch.a_stride, batch.count),
        check_operand("b", b.view, options.b_scales, batch.b_stride, batch.count),
        batch.count,
        {options.alpha, options.beta, static_cast<const float*>(options.device_alpha.data),
         options.c, MatrixView{}, batch.c_stride, batch.out_stride}};
    if (product.k() != b.view.cols()) {
        fail("a of shape ", shape_text(product.m(), product.k()), " has K = ", product.k(),
             ", but b of shape ", shape_text(product.n(), b.view.cols()),
             " has K = ", b.view.cols(), ": the product is a @ b.T, so pass b as [N, K]");
    }
    const Device device = a.view.codes.device;
    check_device("b", b.view.codes.device, "a", device);
    if (is_given(options.device_alpha)) {
        check_matrix("alpha", options.device_alpha, {DType::f32});
        check_shape("alpha", options.device_alpha, 1, 1);
        check_device("alpha", options.device_alpha.device, "a", device);
    }
    if (is_given(options.c)) {
        check_result_type("c", options.c);
        check_shape("c", options.c, product.m(), product.n());
        check_device("c", options.c.device, "a", device);
    } else if (options.beta != 0 && (product.m() > 0 || product.n() > 0)) {
        fail("beta is ", number_text(options.beta), ", but there is no c: pass c, or leave beta 0");
    }
    return product;
}

void check_product_out(const Product& product, const MatrixView& out,
                       const MatmulOptions& options) {
    const MatmulBatch& batch = options.batch;
    check_shape("out", out, product.m(), product.n());
    check_device("out", out.device, "a", product.a.first.codes.device);
    if (batch.count == 0) return;
    check_result_type("out", out);
    check_writable("out", out);
    check_members_apart(out, batch);

    const ConstMatrixView written = hull(out, batch.out_stride, batch.count);
    for (const auto& [name, operand] : {std::pair{"a", product.a}, std::pair{"b", product.b}}) {
        const ConstQuantizedView& q = operand.first;
        check_disjoint("out", written, name, hull(q.codes, operand.stride, batch.count));
        check_disjoint("out", written, name, q.scales);
        check_disjoint("out", written, name, q.global_scale);
    }
    check_disjoint("out", written, "alpha", options.device_alpha);
    if (options.beta != 0 && !is_out_itself(options.c, out, batch)) {
        check_disjoint("out", written, "c", hull(options.c, batch.c_stride, batch.count));
    }
}

}  // namespace tilewright::detail
