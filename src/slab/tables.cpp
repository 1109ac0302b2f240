#include "slab/tables.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::detail::slab {
namespace {

bool is_float(double value) { return std::abs(value) < 0x1p128 && double(float(value)) == value; }

bool widens(Order order) { return order.operand_bits == 16 && code_bits(order.format) < 16; }

int highest_of(const Row& row) { return row.scale_bytes.empty() ? 0 : row.scale_bytes.back(); }

/// What a sum of the decoder's operands must be multiplied by, before any headroom.
double unit_of(Order order, const Row& row, bool is_spread) {
    if (row.scale_bytes.empty()) return 0;
    const Format format = order.format;
    const double scale = row.scale * row.global_scale;  // rounded to fp32, as a weight's value is
    const int mx_exponent = is_mx(format) ? highest_of(row) - info(DType::ue8m0).bias() : 0;
    if (order.folds()) {
        if (is_mx(format)) return std::ldexp(scale, mx_exponent - (is_spread ? 0 : folded_gain));
        return std::ldexp(is_spread ? 8 * scale : float(6 * scale),
                          -folded_lift(order, highest_of(row)));
    }
    if (!widens(order)) return scale;
    // The decoder is gauged for e2m1, and leaves other elements larger by their greater bias.
    const int gain = info(info(format).element).bias() - 1;
    return std::ldexp(scale, (format == Format::nvfp4 ? e4m3_top : mx_exponent) - gain);
}

int wanted_headroom(Order order, std::span<const Row> rows) {
    if (!widens(order)) return 0;
    // Tiles' scales come later, so the sum of one tile must be safe by itself.
    if (info(order.format).scaling == Scaling::tile) return 24;
    int headroom = 0;
    for (const Row& row : rows) {
        const double unit = unit_of(order, row, false);
        if (unit != 0) headroom = std::max(headroom, -std::ilogb(unit));
    }
    return std::min(headroom, max_headroom);
}

/// Whether one fp32 factor takes the row's sums to its results. fp16 operands are twice the unit's
/// multiples, so their factor is half of it.
bool has_factor(Order order, const Row& row, int headroom) {
    const double unit = unit_of(order, row, false);
    return is_float(std::ldexp(unit, headroom)) && (!widens(order) || is_float(unit / 2));
}

/// Whether folding to one term would leave some of an NVFP4 row among e4m3's subnormals.
bool loses_precision(Order order, const Row& row) {
    const auto lowest = std::upper_bound(row.scale_bytes.begin(), row.scale_bytes.end(), 0);
    return lowest != row.scale_bytes.end() &&
           normalized_value(recode_scale(order, *lowest, highest_of(row))) < least_rounded_scale;
}

/// The most binades by which an MX scale lies below its row's highest.
int deepest_scale(std::span<const Row> rows) {
    int deepest = 0;
    for (const Row& row : rows) {
        if (!row.scale_bytes.empty())
            deepest = std::max(deepest, highest_of(row) - row.scale_bytes.front());
    }
    return deepest;
}

}  // namespace

Header choose_header(Order order, std::span<const Row> rows) {
    const Format format = order.format;
    const int deepest = is_mx(format) ? deepest_scale(rows) : 0;
    const int headroom = std::clamp(bf16_binades - deepest, 0, wanted_headroom(order, rows));
    const bool is_usual =
        deepest < operand_depths(format, order.folds() ? DType::e4m3 : DType::f16) &&
        std::all_of(rows.begin(), rows.end(), [&](const Row& row) {
            return has_factor(order, row, headroom) &&
                   !(order.folds() && !is_mx(format) && loses_precision(order, row));
        });
    if (is_usual) return {headroom, std::ldexp(0.5f, -headroom), 0};
    const bool takes_two =
        is_mx(format) ? deepest >= operand_depths(format, DType::bf16) : order.folds();
    return {headroom, 1, takes_two ? 2 : 1};
}

void fill_tables(std::span<const Row> rows, const Header& header, const Weights& tables) {
    const Order order = tables.order;
    const bool is_spread = header.terms > 0;
    *tables.header = header;
    for (int64_t i = 0; i < tables.rows; ++i) {
        const Row& row = rows[i];
        const double unit = unit_of(order, row, is_spread);
        // Sums are added at the size of the results. FP8 x has codes of up to 2^9 times its values.
        const int exponent =
            is_spread && unit != 0 ? std::min(std::ilogb(unit) - (order.folds() ? 9 : 0), 127) : 0;
        tables.row_factors[i] = float(std::ldexp(unit, is_spread ? -exponent : header.headroom));
        tables.row_exponents[i] = int16_t(exponent);
        tables.row_scales[i] = row.scale;
        tables.row_highest[i] = uint8_t(highest_of(row));
    }
}

}  // namespace tilewright::detail::slab
