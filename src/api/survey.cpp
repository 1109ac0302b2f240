// Reads quantized values, to check them and to tell packing how wide they range.
#include <array>
#include <cmath>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "cpu/cpu.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright::detail {
namespace {

[[noreturn]] void refuse_weight(const ConstQuantizedView& q, int64_t row, int64_t col,
                                float global_scale, const Queue& queue) {
    const Format format = q.format;
    const auto in_hex = [](unsigned bits) { return join(" (0x", std::hex, bits, ")"); };
    const std::string code_name = join("codes", shape_text(row, col));
    float element = 0;
    // Every narrower code is a number.
    if (code_bits(format) >= 8) {
        const unsigned code = code_bits(format) == 8
                                  ? queue.read(q.codes.at<const uint8_t>(row, col))
                                  : queue.read(q.codes.at<const uint16_t>(row, col));
        element = decode_element(format, code);
        if (!std::isfinite(element)) {
            fail(code_name, " is ", number_text(element), in_hex(code),
                 ", but codes must be finite");
        }
    }
    const std::string overflows = join(" global_scale of ", global_scale,
                                       " a weight overflows fp32, whose largest value is 3.4e+38");
    if (info(format).scaling == Scaling::none) {
        fail(code_name, " is ", element, ": with a", overflows);
    }

    const ScaleIndex at = scale_index(q, row, col);
    const bool is_byte = has_byte_scales(format);
    const unsigned byte = is_byte ? queue.read(q.scales.at<const uint8_t>(at.row, at.col)) : 0;
    const float scale =
        is_byte ? decode_scale(format, byte)
                : read_floats(sub_matrix(q.scales, at.row, at.col, 1, 1), queue.stream)[0];
    const bool is_single = info(format).scaling == Scaling::tensor;
    const std::string where = join("scales", is_single ? "" : shape_text(at.row, at.col), " is ");
    const std::string bits = is_byte ? in_hex(byte) : "";
    if (!std::isfinite(scale)) fail(where, number_text(scale), bits, ", but scales must be finite");
    if (is_byte && byte > largest_code(info(format).scale)) {
        fail(where, "negative", bits, ", but ", info(format).name, " scales must have bit 7 clear");
    }
    if (q.zero_points.data) {
        const unsigned zero = queue.read(q.zero_points.at<const uint8_t>(at.row, at.col));
        if (zero > zero_point_bits)
            fail("zero_points", shape_text(at.row, at.col), " is ", zero, ", but must be 0 to 15");
    }
    const auto word = bit_cast<uint32_t>(scale);
    if (is_int4(format) && ((word & zero_point_bits) != 0 || !std::isnormal(scale))) {
        fail(where, scale, in_hex(word),
             ", but an int4 scale must be 0 or a normal number, with its lowest four bits clear, "
             "as 16-bit scales have them");
    }
    fail(where, scale, bits, ": with its codes and a", overflows);
}

}  // namespace

std::vector<float> read_floats(const ConstMatrixView& matrix, Stream stream) {
    const Matrix host = convert(matrix, DType::f32, Device::cpu(), stream);
    const auto* values = static_cast<const float*>(host.view().data);
    return {values, values + matrix.rows * matrix.cols};
}

std::vector<RowFacts> survey(const ConstQuantizedView& q, const Queue& queue) {
    const auto globals =
        q.global_scale.data ? read_floats(q.global_scale, queue.stream) : std::vector{1.0f};
    for (std::size_t i = 0; i < globals.size(); ++i) {
        if (std::isfinite(globals[i])) continue;
        fail("global_scale", globals.size() > 1 ? join("[", i, "]") : "", " is ", globals[i],
             ", but must be finite");
    }
    const auto global_of = [&](int64_t row) { return globals[globals.size() == 1 ? 0 : row]; };

    // One entry more than there are rows: it holds the first bad weight.
    std::vector<std::array<uint32_t, 2>> ranges(q.rows() + 1);
    const Buffer found(ranges.size() * sizeof ranges[0], queue.device);
    auto* on_device = reinterpret_cast<uint32_t(*)[2]>(found.bytes().data());
    queue.clear(on_device, found.bytes().size());
    // The CPU's packing needs no ranges.
    if (queue.device.is_gpu() || !cpu::is_surely_good(q))
        queue.run(Survey{q, reinterpret_cast<Maximum*>(on_device + q.rows()), on_device});
    queue.copy(ranges.data(), on_device, found.bytes().size());
    if (const auto first_bad = detail::bit_cast<Maximum>(ranges.back())) {
        const int64_t row = int64_t(~first_bad) / q.cols(), col = int64_t(~first_bad) % q.cols();
        refuse_weight(q, row, col, global_of(row), queue);
    }

    std::vector<RowFacts> rows(q.rows());
    for (int64_t row = 0; row < q.rows(); ++row) {
        const int highest = int(ranges[row][1]) - 1;
        rows[row] = {highest < 0 ? -1 : 256 - int(ranges[row][0]), highest, global_of(row)};
    }
    return rows;
}

}  // namespace tilewright::detail
