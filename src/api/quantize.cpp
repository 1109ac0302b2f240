// The operations on canonical data.
#include <array>
#include <cfloat>
#include <cmath>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "gemm/operands.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr std::initializer_list<DType> source_types = {DType::bf16, DType::f16, DType::f32,
                                                       DType::f64};

constexpr std::array<const char*, int(Rounding::search) + 1> rounding_names = {
    "floor", "rceil", "even", "ceil", "nearest", "search"};

bool has_rounding(Format format, Rounding rounding) {
    if (!has_byte_scales(format) && !is_int4(format)) return false;
    return rounding == Rounding::search || is_mx(format) != (rounding == Rounding::nearest);
}

/// The mode of least error among those that do not search.
Rounding default_rounding(Format format) {
    if (!is_mx(format)) return Rounding::nearest;
    return format == Format::mxfp8 ? Rounding::rceil : Rounding::even;
}

[[noreturn]] void refuse_weight(const ConstMatrixView& w, Format format, const Queue& queue) {
    const int64_t step = ceil_div(1 << 22, w.cols);  // rows at a time, to bound the memory
    for (int64_t row = 0; row < w.rows; row += step) {
        const auto values =
            read_floats(sub_matrix(w, row, 0, lesser(step, w.rows - row), w.cols), queue.stream);
        const auto bad = std::find_if_not(values.begin(), values.end(), [&](float value) {
            return visit_element(
                format, [&]<DType element>() { return fits<element>(magnitude_bits(value)); });
        });
        if (bad == values.end()) continue;
        const int64_t index = bad - values.begin();
        const std::string what =
            join("w", shape_text(row + index / w.cols, index % w.cols), " is ", number_text(*bad));
        if (!std::isfinite(*bad)) fail(what, ", but weights must be finite in fp32");
        fail(what, ", but the largest ", info(format).name, " value is ",
             decode_element(format, largest_code(info(format).element)),
             ": use a format with scales, or scale w down");
    }
    fail("w changed while it was being quantized");
}

void check_rounding(Rounding rounding, Format format) {
    if (int(rounding) < 0 || rounding > Rounding::search)
        fail("rounding is ", int(rounding), ", but must be a tilewright::Rounding");
    if (has_rounding(format, rounding)) return;
    std::vector<std::string_view> modes;
    for (int i = 0; i < int(rounding_names.size()); ++i) {
        if (has_rounding(format, Rounding(i))) modes.push_back(rounding_names[i]);
    }
    const std::string what = join("rounding is ", detail::quoted(rounding_names[int(rounding)]),
                                  " for ", info(format).name);
    if (modes.empty()) {
        fail(what, ", but applies only to ",
             format_names([](Format f) { return has_rounding(f, Rounding::search); }),
             ": leave it out");
    }
    if (is_mx(format)) fail(what, ", but must be one of: ", listed(modes));
    fail(what, ", but must be one of: ", listed(modes), " (the others are for ",
         format_names(is_mx), ")");
}

void check_options(const QuantizeOptions& options, Format format) {
    if (options.rounding) check_rounding(*options.rounding, format);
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

Job copy_of(const ConstMatrixView& from, const MatrixView& to) {
    return info(to.type).bits == 8 ? Job(CopyCodes{from, to}) : Job(Convert{from, to});
}

}  // namespace

Rounding detail::parse_rounding(std::string_view name) {
    return Rounding(choice("rounding", name, rounding_names));
}

void quantize_into(const ConstMatrixView& w, const QuantizedView& out,
                   const QuantizeOptions& options, Stream stream) {
    check_matrix("w", w, source_types);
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
    run_quantize({w, out, options.rounding.value_or(default_rounding(out.format)), unfit},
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
        check_operand("global_divisor", divisors, {DType::f32}, 1,
                      divisors.cols == 1 ? 1 : q.rows(), q.codes.device, "q");
    }
    check_out(out, {DType::f32}, q.rows(), q.cols(), q.codes.device, "q");
    const Queue queue{out.device, stream};
    survey(q, queue);
    queue.run(Dequantize{q, out, divisors});
    queue.finish();
}

void concat_into(std::span<const ConstQuantizedView> parts, const QuantizedView& out,
                 Stream stream) {
    const int64_t rows = check_parts(parts);
    const Queue queue{parts[0].codes.device, stream};
    check_quantized_out(out, parts[0].format, rows, parts[0].cols(), rows, queue.device,
                        has_zero_points(parts));
    const Format format = out.format;
    const bool has_one_scale = info(format).scaling == Scaling::tensor;
    if (has_one_scale) queue.run(Fill{out.scales, 1});
    int64_t first = 0;
    for (const ConstQuantizedView& part : parts) {
        const int64_t count = part.rows();
        queue.run(CopyCodes{part.codes, sub_matrix(out.codes, first, 0, count, out.codes.cols)});
        queue.run(SpreadGlobalScale{part, sub_matrix(out.global_scale, 0, first, 1, count)});
        if (!has_one_scale && info(format).scaling != Scaling::none) {
            const int64_t row = scale_index(format, first, 0).row;
            queue.run(copy_of(part.scales,
                              sub_matrix(out.scales, row, 0, part.scales.rows, out.scales.cols)));
        }
        if (out.zero_points.data) {
            const MatrixView to = sub_matrix(out.zero_points, first, 0, count, out.scales.cols);
            queue.run(part.zero_points.data ? copy_of(part.zero_points, to)
                                            : Fill{to, symmetric_zero_point});
        }
        first += count;
    }
}

void convert_into(const ConstMatrixView& from, const MatrixView& out, Stream stream) {
    const std::initializer_list<DType> own = {from.type};
    const int bits = info(from.type).bits;
    const auto types = bits == 8 || from.type == DType::s32 ? own : source_types;
    check_matrix("from", from, types);
    check_out(out, types, from.rows, from.cols, from.device, "from");
    check_disjoint("out", out, "from", from);
    const Queue queue{out.device, stream};
    if (from.type != out.type || bits < 32) return queue.run(copy_of(from, out));
    // From f32 to f32, every bit stays.
    for (int words = bits / 32, i = 0; i < words; ++i) {
        const auto word_of = [&](auto matrix) {
            matrix.type = DType::f32, matrix.row_stride *= words, matrix.col_stride *= words;
            return moved(matrix, i);
        };
        queue.run(Convert{word_of(from), word_of(out)});
    }
}

}  // namespace tilewright
