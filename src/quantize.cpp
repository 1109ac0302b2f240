// The operations on canonical data.
#include "quantize.hpp"

#include <cfloat>
#include <cmath>

#include "checks.hpp"
#include "gpu/quantize.hpp"
#include "survey.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr std::initializer_list<DType> float_types = {DType::bf16, DType::f16, DType::f32,
                                                      DType::f64};

[[noreturn]] void refuse_weight(const ConstMatrixView& w, Format format, const Queue& queue) {
    const Buffer buffer(sizeof(Maximum), queue.device);
    auto* first = reinterpret_cast<Maximum*>(buffer.bytes().data());
    queue.clear(first, sizeof *first);
    queue.run(FindUnfit{w, format, first});
    const Maximum found = queue.read(*first);
    if (found == 0) fail("w changed while it was being quantized");
    const int64_t row = int64_t(~found) / w.cols, col = int64_t(~found) % w.cols;
    const float value = read_floats(sub_matrix(w, row, col, 1, 1), queue.stream)[0];
    const std::string what = join("w", shape_text(row, col), " is ", number_text(value));
    if (!std::isfinite(value)) fail(what, ", but weights must be finite in fp32");
    fail(what, ", but the largest ", info(format).name, " value is ",
         decode_element(format, largest_code(info(format).element)),
         ": use a format with scales, or scale w down");
}

/// Whether one fp32 number scales the whole tensor.
bool has_tensor_scale(Format format) {
    return info(format).scaling == Scaling::tensor || (has_byte_scales(format) && !is_mx(format));
}

void check_options(const QuantizeOptions& options, Format format) {
    if (options.rounding && (int(*options.rounding) < 0 || *options.rounding > Rounding::ceil)) {
        fail("rounding is ", int(*options.rounding), ", but must be a tilewright::Rounding");
    }
    if (options.rounding && !is_mx(format)) {
        fail("rounding is given for ", info(format).name, ", but applies only to ",
             format_names(is_mx), ": leave it out");
    }
    if (!options.global_scale) return;
    const float scale = *options.global_scale;
    if (!has_tensor_scale(format)) {
        fail("global_scale is ", number_text(scale), " for ", info(format).name,
             ", but can be given only for ", format_names(has_tensor_scale), ": leave it out");
    }
    const float range = float_scale_range(format);
    if (!(scale >= FLT_MIN && std::isfinite(scale * range))) {
        fail("global_scale is ", number_text(scale), ", but for ", info(format).name,
             " must be from ", FLT_MIN, " to ", FLT_MAX / range);
    }
}

}  // namespace

void detail::enqueue_quantize(const Quantize& job, bool is_static, const Queue& queue,
                              const Experts& experts) {
    const Format format = job.out.format;
    const MatrixView& float_scales =
        has_float_scales(format) ? job.out.scales : job.out.global_scale;
    const bool measures = !is_static && (has_float_scales(format) || has_tensor_scale(format));
    if (!is_static && (has_float_scales(format) || !measures)) {
        queue.run(Fill{job.out.global_scale, 1});
    }
    if (is_static && has_float_scales(format)) queue.run(Fill{float_scales, 1});

    const bool is_dense = queue.device.is_gpu() && gpu::is_dense(job);
    // The dense kernel keeps a row or a tile in registers while it finds the scale.
    if (measures && (!is_dense || has_tensor_scale(format))) {
        queue.run(Fill{float_scales, 0});
        is_dense ? gpu::find_largest_dense(job.w, {format, experts},
                                           static_cast<uint32_t*>(float_scales.data), queue)
                 : queue.run(FindLargest{job.w, format, float_scales, experts});
        queue.run(ChooseFloatScales{format, float_scales});
    }
    is_dense ? gpu::quantize_dense(job, queue) : queue.run(job);
}

void quantize_into(const ConstMatrixView& w, const QuantizedView& out,
                   const QuantizeOptions& options, Stream stream) {
    check_matrix("w", w, float_types);
    check_weight_shape("w", out.format, w.rows, w.cols);
    check_quantized_out(out, out.format, w.rows, w.cols, 1, w.device);
    check_disjoint("out.codes", out.codes, "w", w);
    check_disjoint("out.scales", out.scales, "w", w);
    check_disjoint("out.global_scale", out.global_scale, "w", w);
    check_options(options, out.format);
    const Queue queue{w.device, stream};
    if (options.global_scale) queue.run(Fill{out.global_scale, *options.global_scale});
    // The global scale doubles as the flag, which saves an allocation.
    auto* unfit = static_cast<uint32_t*>(out.global_scale.data);
    enqueue_quantize({w, out, options.rounding.value_or(Rounding::floor), unfit},
                     options.global_scale.has_value(), queue);
    if (queue.read(*unfit) == f32_nan) refuse_weight(w, out.format, queue);
}

void dequantize_into(const ConstQuantizedView& q, const MatrixView& out, Stream stream) {
    dequantize_dividing(q, {}, out, stream);
}

void detail::dequantize_dividing(const ConstQuantizedView& q, const ConstMatrixView& divisors,
                                 const MatrixView& out, Stream stream) {
    check_activations(q);
    if (divisors.data) {
        check_matrix("global_divisor", divisors, {DType::f32});
        check_shape("global_divisor", divisors, 1, divisors.cols == 1 ? 1 : q.rows());
        check_device("global_divisor", divisors.device, "q", q.codes.device);
    }
    check_matrix("out", out, {DType::f32});
    check_shape("out", out, q.rows(), q.cols());
    check_device("out", out.device, "q", q.codes.device);
    check_writable("out", out);
    const Queue queue{out.device, stream};
    survey(q, queue);
    queue.run(Dequantize{q, out, divisors});
    queue.finish();
}

void concat_into(std::span<const ConstQuantizedView> parts, const QuantizedView& out,
                 Stream stream) {
    const int64_t rows = check_parts(parts);
    const Queue queue{parts[0].codes.device, stream};
    check_quantized_out(out, parts[0].format, rows, parts[0].cols(), rows, queue.device);
    const Format format = out.format;
    const bool has_one_scale = info(format).scaling == Scaling::tensor;
    if (has_one_scale) queue.run(Fill{out.scales, 1});
    int64_t first = 0;
    for (const ConstQuantizedView& part : parts) {
        const int64_t count = part.rows();
        queue.run(CopyCodes{part.codes, sub_matrix(out.codes, first, 0, count, out.codes.cols)});
        queue.run(SpreadGlobalScale{part, sub_matrix(out.global_scale, 0, first, 1, count)});
        if (!has_one_scale && info(format).scaling != Scaling::none) {
            queue.run(Convert{part.scales, sub_matrix(out.scales, scale_index(format, first, 0).row,
                                                      0, part.scales.rows, out.scales.cols)});
        }
        first += count;
    }
}

void convert_into(const ConstMatrixView& from, const MatrixView& out, Stream stream) {
    if (info(from.type).bits == 8) {
        check_matrix("from", from, {from.type});
        check_matrix("out", out, {from.type});
    } else {
        check_matrix("from", from, float_types);
        check_matrix("out", out, float_types);
    }
    check_shape("out", out, from.rows, from.cols);
    check_device("out", out.device, "from", from.device);
    check_writable("out", out);
    check_disjoint("out", out, "from", from);
    Queue{out.device, stream}.run(Convert{from, out});
}

}  // namespace tilewright
