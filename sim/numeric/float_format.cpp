#include "numeric/float_format.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::sim {

uint32_t FloatFormat::encode(double value, Rounding rounding, bool saturate) const {
    if (std::isnan(value)) return nan();
    const bool negative = std::signbit(value);
    const uint32_t sign = negative ? sign_bit() : 0;
    if (std::isinf(value)) return sign | (max_finite() + !saturate);

    const int exponent =
        std::max(int(field(std::bit_cast<uint64_t>(value), 52, 11)) - 1023, min_exponent());
    const double steps = std::abs(value) * power_of_two(fraction_bits - exponent);
    const int64_t whole = int64_t(steps);
    const double rest = steps - double(whole);
    const bool nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
    const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
    const bool tie_rises = rounding == Rounding::nearest_away || whole % 2 == 1;
    const bool rises = nearest ? rest > 0.5 || (rest == 0.5 && tie_rises) : outward && rest > 0;

    // The leading one of `whole`, and any carry out of it, add to the exponent field.
    const int64_t code = (int64_t(exponent - min_exponent()) << fraction_bits) + whole + rises;
    if (code <= max_finite()) return sign | code;
    return sign | (max_finite() + (!saturate && (nearest || outward)));
}

double decode_ue8m0(uint8_t code) { return code == 0xFF ? NAN : power_of_two(code - 127); }

uint8_t encode_ue8m0(double value, bool round_up, bool saturate) {
    if (std::isnan(value)) return 0xFF;
    const double magnitude = std::clamp(std::abs(value), power_of_two(-127), power_of_two(128));
    const int exponent = std::ilogb(magnitude);
    const int code = exponent + 127 + (round_up && magnitude > power_of_two(exponent));
    return std::min(code, saturate ? 0xFE : 0xFF);
}

double add_rounding_to_odd(double a, double b) {
    const double sum = a + b;
    const double b_part = sum - a;
    const double error = (a - (sum - b_part)) + (b - b_part);
    if (!std::isfinite(sum) || error == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1) return sum;
    return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

}  // namespace tilewright::sim
