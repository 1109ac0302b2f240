#include "slab/tables.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>

namespace tilewright::detail::slab {
namespace {

bool is_float(double value) { return std::abs(value) < 0x1p128 && double(float(value)) == value; }

bool widens(Order order) { return order.operand_bits == 16 && code_bits(order.format) < 16; }

int highest_of(const Row& row) { return row.scale_bytes.empty() ? 0 : row.scale_bytes.back(); }

/// What a sum of the decoder's operands must be multiplied by, before any headroom.
double unit_of(Order order, const Row& row, bool has_terms) {
    if (row.scale_bytes.empty()) return 0;
    const Format format = order.format;
    const double scale = row.scale * row.global_scale;  // rounded to fp32, as a weight's value is
    const int mx_exponent = is_mx(format) ? highest_of(row) - info(DType::ue8m0).bias() : 0;
    if (order.folds()) {
        if (is_mx(format)) return std::ldexp(scale, mx_exponent - folded_gain);
        return std::ldexp(has_terms ? 8 * scale : float(6 * scale),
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

using Depths = std::bitset<256>;

Depths depths_in_use(std::span<const Row> rows) {
    Depths in_use;
    for (const Row& row : rows) {
        for (const int byte : row.scale_bytes) in_use.set(highest_of(row) - byte);
    }
    return in_use;
}

/// The fewest terms that cover them. Only with a scale table can a term start anywhere.
Terms mx_terms(Format format, DType operand, const Depths& in_use) {
    const int span = term_depths(format, operand);
    Terms terms{1, 0, {}};
    for (int depth = 0; depth < 256; ++depth) {
        if (in_use[depth] && depth >= terms.depths[terms.count - 1] + span)
            terms.depths[terms.count++] = uint8_t(operand == DType::bf16 ? span : depth);
    }
    return terms;
}

}  // namespace

Header choose_header(Order order, std::span<const Row> rows) {
    const Depths in_use = is_mx(order.format) ? depths_in_use(rows) : Depths();
    int headroom = wanted_headroom(order, rows);
    for (int depth = 0; depth < 256; ++depth) {
        const int spare = bf16_binades - depth % term_depths(order.format, DType::bf16);
        if (in_use[depth]) headroom = std::clamp(spare, 0, headroom);
    }
    const bool have_factors = std::all_of(
        rows.begin(), rows.end(), [&](const Row& row) { return has_factor(order, row, headroom); });
    Terms own{1, 0, {}}, in_f16 = own;
    if (is_mx(order.format)) {
        own = mx_terms(order.format, order.folds() ? DType::e4m3 : DType::bf16, in_use);
        if (!order.folds()) in_f16 = mx_terms(order.format, DType::f16, in_use);
    } else if (order.folds()) {
        const bool is_wide = std::any_of(
            rows.begin(), rows.end(), [&](const Row& row) { return loses_precision(order, row); });
        if (is_wide || !have_factors) own = {2, 0, {0, folded_rest_depth}};
    }
    if (have_factors && own.count == 1 && in_f16.count == 1)
        return {headroom, std::ldexp(0.5f, -headroom), {}};
    own.gain = headroom;
    in_f16.gain = -1;
    return {headroom, 1, {own, in_f16}};
}

void fill_tables(std::span<const Row> rows, const Header& header, const Weights& tables) {
    const Order order = tables.order;
    const bool has_terms = header.terms[0].count > 0;
    *tables.header = header;
    for (int64_t i = 0; i < tables.rows; ++i) {
        const Row& row = rows[i];
        const double unit = unit_of(order, row, has_terms);
        // Terms are added at the size of the results. FP8 x has codes of up to 2^9 times its
        // values.
        const int exponent =
            has_terms && unit != 0 ? std::ilogb(unit) - (order.folds() ? 9 : 0) : 0;
        tables.row_factors[i] = float(std::ldexp(unit, has_terms ? -exponent : header.headroom));
        tables.row_exponents[i] = int16_t(exponent);
        tables.row_scales[i] = row.scale;
        tables.row_highest[i] = uint8_t(highest_of(row));
    }
}

}  // namespace tilewright::detail::slab
