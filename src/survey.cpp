#include "survey.hpp"

#include <cmath>

#include "text.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright::detail {
namespace {

[[noreturn]] void refuse_block(const ConstQuantizedView& q, int64_t item, float global_scale,
                               const Queue& queue) {
    const BlockPosition block(item, q.format, q.scales.cols);
    const unsigned byte = queue.read(q.scales.at<const uint8_t>(block.row, block.index));
    const std::string where = join("scales", shape_text(block.row, block.index), " is ");
    const std::string code = join(" (byte 0x", std::hex, byte, ")");
    const float scale = decode_scale(q.format, byte);
    if (std::isnan(scale)) fail(where, "NaN", code, ", but scales must be finite");
    if (byte > largest_code(info(q.format).scale)) {
        fail(where, "negative", code, ", but ", info(q.format).name,
             " scales must have bit 7 clear");
    }
    fail(where, scale, code, ": with its codes and a global_scale of ", global_scale,
         " a weight overflows fp32, whose largest value is 3.4e+38");
}

}  // namespace

std::vector<RowFacts> survey(const ConstQuantizedView& q, const Queue& queue) {
    const auto globals =
        q.global_scale.data ? read_floats(q.global_scale, queue.stream) : std::vector{1.0f};
    for (std::size_t i = 0; i < globals.size(); ++i) {
        if (std::isfinite(globals[i])) continue;
        fail("global_scale", globals.size() > 1 ? join("[", i, "]") : "", " is ", globals[i],
             ", but must be finite");
    }
    const auto global_of = [&](int64_t row) { return globals[globals.size() == 1 ? 0 : row]; };

    // One entry more than there are rows: it holds the first bad block.
    std::vector<Survey::RowRange> ranges(q.rows() + 1);
    const Buffer found(ranges.size() * sizeof ranges[0], queue.device);
    auto* on_device = reinterpret_cast<Survey::RowRange*>(found.bytes().data());
    queue.clear(on_device, found.bytes().size());
    queue.run(Survey{q, &on_device[q.rows()].above_highest, on_device});
    queue.copy(ranges.data(), on_device, found.bytes().size());
    if (const Maximum first_bad = ranges.back().above_highest) {
        const auto item = int64_t(~first_bad);
        refuse_block(q, item, global_of(item / q.scales.cols), queue);
    }

    std::vector<RowFacts> rows(q.rows());
    for (int64_t row = 0; row < q.rows(); ++row) {
        const auto [above_highest, below_lowest] = ranges[row];
        rows[row] = {global_of(row), above_highest == 0, 256 - int(below_lowest),
                     int(above_highest) - 1};
    }
    return rows;
}

}  // namespace tilewright::detail
