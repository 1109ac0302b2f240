// The operations on canonical data.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "checks.hpp"
#include "survey.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr std::initializer_list<DType> float_types = {DType::bf16, DType::f16, DType::f32,
                                                      DType::f64};

float largest_weight(const ConstMatrixView& w, Format format, const Queue& queue) {
    const Buffer buffer(sizeof(FindLargest::Result), queue.device);
    auto* on_device = reinterpret_cast<FindLargest::Result*>(buffer.bytes().data());
    queue.clear(on_device, sizeof *on_device);
    queue.run(FindLargest{w, format, on_device});
    const FindLargest::Result found = queue.read(*on_device);
    if (found.first_not_finite) {
        const BlockPosition block(int64_t(~found.first_not_finite), format,
                                  w.cols / info(format).block);
        const auto values =
            read_floats(sub_matrix(w, block.row, block.first, 1, block.size), queue.stream);
        const auto bad = std::find_if_not(values.begin(), values.end(),
                                          [](float value) { return std::isfinite(value); });
        fail("w", shape_text(block.row, block.first + (bad - values.begin())), " is ",
             std::isnan(*bad) ? "NaN" : join(*bad), ", but weights must be finite in fp32");
    }
    return bit_cast<float>(uint32_t(found.magnitude));
}

/// Puts the largest weight at the top of the codes' and the scales' ranges.
float choose_global_scale(Format format, float largest) {
    if (is_mx(format) || largest == 0) return 1;
    const float range = largest_value<DType::e2m1>() * largest_value<DType::ue4m3>();
    const float scale = std::max(largest / range, FLT_MIN);
    return std::isfinite(scale * range) ? scale : std::nextafter(scale, 0.0f);
}

}  // namespace

void quantize_into(const ConstMatrixView& w, const QuantizedView& out, Stream stream) {
    check_matrix("w", w, float_types);
    check_weight_shape("w", out.format, w.rows, w.cols);
    check_quantized_out(out, out.format, w.rows, w.cols, 1, w.device);
    const Queue queue{w.device, stream};
    const float global_scale =
        choose_global_scale(out.format, largest_weight(w, out.format, queue));
    queue.run(Fill{out.global_scale, global_scale});
    queue.run(Quantize{w, out, global_scale});
    queue.finish();
}

void dequantize_into(const ConstQuantizedView& q, const MatrixView& out, Stream stream) {
    check_quantized(q);
    check_matrix("out", out, {DType::f32});
    check_shape("out", out, q.rows(), q.cols());
    check_device("out", out.device, "q", q.codes.device);
    check_writable("out", out);
    const Queue queue{out.device, stream};
    survey(q, queue);
    queue.run(Dequantize{q, out});
    queue.finish();
}

void concat_into(std::span<const ConstQuantizedView> parts, const QuantizedView& out,
                 Stream stream) {
    const int64_t rows = check_parts(parts);
    const Queue queue{parts[0].codes.device, stream};
    check_quantized_out(out, parts[0].format, rows, parts[0].cols(), rows, queue.device);
    int64_t first = 0;
    for (const ConstQuantizedView& part : parts) {
        const int64_t count = part.rows();
        queue.run(Convert{part.codes, sub_matrix(out.codes, first, 0, count, out.codes.cols)});
        queue.run(Convert{part.scales, sub_matrix(out.scales, first, 0, count, out.scales.cols)});
        const MatrixView globals = sub_matrix(out.global_scale, 0, first, 1, count);
        ConstMatrixView spread = part.global_scale;
        if (spread.cols == 1) spread.col_stride = 0;
        spread.data ? queue.run(Convert{spread, globals}) : queue.run(Fill{globals, 1});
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
