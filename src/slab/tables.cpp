#include "slab/tables.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::detail::slab {
namespace {

bool is_float(double value) { return std::abs(value) < 0x1p128 && double(float(value)) == value; }

bool widens(Order order) { return order.operand_bits == 16 && code_bits(order.format) < 16; }

/// What a sum of the decoder's operands must be multiplied by, before any headroom.
double unit_of(Order order, const Row& row) {
    if (row.all_zero) return 0;
    const Format format = order.format;
    const double scale = row.scale * row.global_scale;  // rounded to fp32, as a weight's value is
    const int mx_exponent = is_mx(format) ? row.highest - info(DType::ue8m0).bias() : 0;
    if (order.folds()) {
        return is_mx(format) ? std::ldexp(scale, mx_exponent - folded_gain)
                             : std::ldexp(float(6 * scale), -folded_lift(order, row.highest));
    }
    if (!widens(order)) return scale;
    // The decoder is gauged for e2m1, and leaves other elements larger by their greater bias.
    const int gain = info(info(format).element).bias() - 1;
    return std::ldexp(scale, (format == Format::nvfp4 ? e4m3_top : mx_exponent) - gain);
}

}  // namespace

int headroom_of(Order order, std::span<const Row> rows) {
    if (!widens(order)) return 0;
    // Tiles' scales come later, so the sum of one tile must be safe by itself.
    if (info(order.format).scaling == Scaling::tile) return 24;
    int headroom = 0;
    for (const Row& row : rows) {
        const double unit = unit_of(order, row);
        if (unit != 0) headroom = std::max(headroom, -std::ilogb(unit));
    }
    return std::min(headroom, max_headroom);
}

std::optional<int64_t> fill_tables(std::span<const Row> rows, int headroom, const Weights& tables) {
    const Order order = tables.order;
    *tables.headroom = headroom;
    for (int64_t i = 0; i < tables.rows; ++i) {
        const Row& row = rows[i];
        const double unit = unit_of(order, row), factor = std::ldexp(unit, headroom);
        if (is_mx(order.format) && row.highest - row.lowest > widest_spread(order)) return i;
        // fp16 operands are twice the unit's multiples, so their factor is half of it.
        if (!is_float(factor) || (widens(order) && !is_float(unit / 2))) return i;
        tables.row_factors[i] = float(factor);
        tables.row_scales[i] = row.scale;
        tables.row_highest[i] = uint8_t(std::max(row.highest, 0));
    }
    return {};
}

}  // namespace tilewright::detail::slab
