#include "numeric/tensor_core.hpp"

#include <algorithm>
#include <cmath>

#if defined(__x86_64__) && !defined(__clang__)
#define TILEWRIGHT_SIM_VECTORIZED [[gnu::target_clones("avx2", "default")]]
#else
#define TILEWRIGHT_SIM_VECTORIZED
#endif

namespace tilewright::sim {
namespace {

constexpr int max_columns = 256;

double decode_accumulator(const Accumulation& how, uint32_t bits) {
    if (how.type == Accumulation::s32) return int32_t(bits);
    return how.type == Accumulation::f16 ? f16_format.decode(bits) : std::bit_cast<float>(bits);
}

uint32_t encode_accumulator(const Accumulation& how, double sum) {
    if (how.type == Accumulation::s32) {
        return int64_t(how.saturate ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum);
    }
    if (how.type == Accumulation::f16) return f16_format.encode(sum);
    // Overflow gives infinity, although the rounding is toward zero.
    if (!(std::abs(sum) < 0x1p128)) return f32_format.encode(sum);
    const float nearest = float(sum);
    const uint32_t cut = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(sum));
    const uint32_t bits = cut & ~low_bits(23 - how.result_bits);
    return bits << 1 == 0 ? 0 : bits;
}

/// One step, from `first` along K, for row `m` of the accumulators.
TILEWRIGHT_SIM_VECTORIZED void add_step(const Accumulation& how, const Factor& a, const Factor& b,
                                        int m, int first, double* __restrict sums) {
    const int columns = b.rows(), last = std::min(first + how.products_per_step, a.depth());
    const double min_unit = how.type == Accumulation::f16 ? 0x1p-14 : 0x1p-126;
    double unit[max_columns], inverse[max_columns], steps[max_columns];
    for (int n = 0; n < columns; ++n) {
        const double own = leading_power(sums[n]);
        unit[n] = sums[n] == 0 ? 0x1p-900 : own < min_unit ? min_unit : own;
    }
    for (int k = first; k < last; ++k) {
        const double a_unit = a.units(k)[m], *b_units = b.units(k);
        for (int n = 0; n < columns; ++n) {
            const double product = a_unit * b_units[n];
            unit[n] = product > unit[n] ? product : unit[n];
        }
    }
    // Infinities and NaNs pass through the sum as they are, so any finite unit serves them.
    const double resolution = power_of_two(-how.aligned_bits);
    for (int n = 0; n < columns; ++n) {
        unit[n] = (unit[n] < 0x1p900 ? unit[n] : 0x1p900) * resolution;
        inverse[n] = 1 / unit[n];
        steps[n] = std::trunc(sums[n] * inverse[n]);
    }
    for (int k = first; k < last; ++k) {
        const double a_value = a.values(k)[m], *b_values = b.values(k);
        for (int n = 0; n < columns; ++n)
            steps[n] += std::trunc(a_value * b_values[n] * inverse[n]);
    }
    for (int n = 0; n < columns; ++n) sums[n] = steps[n] * unit[n];
}

}  // namespace

std::optional<Element> Element::named(std::string_view name) {
    if (name == "f16") return Element{floating, 16, f16_format};
    if (name == "bf16") return Element{floating, 16, bf16_format};
    if (name == "tf32") return Element{floating, 32, tf32_format};
    if (name == "e4m3") return Element{floating, 8, e4m3_format};
    if (name == "e5m2") return Element{floating, 8, e5m2_format};
    if (name == "e3m2") return Element{floating, 6, e3m2_format};
    if (name == "e2m3") return Element{floating, 6, e2m3_format};
    if (name == "e2m1") return Element{floating, 4, e2m1_format};
    if (name == "u8" || name == "u4") return Element{unsigned_int, name[1] - '0'};
    if (name == "s8" || name == "s4") return Element{signed_int, name[1] - '0'};
    return {};
}

void Factor::reset(Element element, int rows, int depth) {
    element_ = element;
    rows_ = rows;
    depth_ = depth;
    min_unit_ = power_of_two(element.format.min_exponent());
    values_.resize(rows * depth);
    units_.resize(rows * depth);
}

void Factor::scale_row(int row, uint32_t codes, int blocks, bool is_ue8m0) {
    const int length = depth_ / blocks;
    for (int first = 0; first < depth_; first += length, codes >>= 8) {
        const double scale = is_ue8m0 ? decode_ue8m0(codes) : e4m3_format.decode(codes & 0x7F);
        for (int k = first; k < first + length; ++k) {
            values_[k * rows_ + row] *= scale;
            units_[k * rows_ + row] *= leading_power(scale);
        }
    }
}

void Factor::negate() {
    for (double& value : values_) value = -value;
}

Accumulation Accumulation::of(int capability, int width, Type type) {
    if (type == s32) return {type, 64, 40};
    if (width == 4) return {type, 64, 35};
    if (width == 8) {
        if (capability == 89) return {type, 16, 13, 13};
        return capability == 90 ? Accumulation{type, 32, 13, 13} : Accumulation{type, 32};
    }
    const int per_step = (capability >= 90 ? 256 : 128) / width;
    return {type, per_step, capability >= 90 ? 25 : 24};
}

void multiply_add(const Accumulation& how, const Factor& a, const Factor& b, uint32_t* d) {
    const int columns = b.rows();
    double sums[max_columns];
    for (int m = 0; m < a.rows(); ++m, d += columns) {
        for (int k = 0; k < a.depth(); k += how.products_per_step) {
            for (int n = 0; n < columns; ++n) sums[n] = decode_accumulator(how, d[n]);
            add_step(how, a, b, m, k, sums);
            for (int n = 0; n < columns; ++n) d[n] = encode_accumulator(how, sums[n]);
        }
    }
}

}  // namespace tilewright::sim
