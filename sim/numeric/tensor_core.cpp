#include "numeric/tensor_core.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#if defined(__x86_64__) && !defined(__clang__)
#define TILEWRIGHT_SIM_VECTORIZED [[gnu::target_clones("avx2", "default")]]
#else
#define TILEWRIGHT_SIM_VECTORIZED
#endif

namespace tilewright::sim {
namespace {

/// This many columns are summed together, in the host's vector registers.
constexpr int width = 8;

[[gnu::always_inline]] inline void decode_sums(const Accumulation& how, const uint32_t* d,
                                               double* sums) {
    if (how.type == Accumulation::f32) {
        for (int n = 0; n < width; ++n) sums[n] = std::bit_cast<float>(d[n]);
        return;
    }
    for (int n = 0; n < width; ++n)
        sums[n] = how.type == Accumulation::s32 ? int32_t(d[n]) : f16_format.decode(d[n]);
}

uint32_t encode_other_sum(const Accumulation& how, double sum) {
    if (how.type == Accumulation::f16) return f16_format.encode(sum);
    return int64_t(how.saturate ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum);
}

[[gnu::always_inline]] inline void encode_sums(const Accumulation& how, const double* sums,
                                               uint32_t* d) {
    if (how.type != Accumulation::f32) {
        for (int n = 0; n < width; ++n) d[n] = encode_other_sum(how, sums[n]);
        return;
    }
    const uint32_t kept = ~low_bits(23 - how.result_bits);
#pragma GCC unroll 1
    for (int n = 0; n < width; ++n) {
        const float nearest = float(sums[n]);
        const double size = std::abs(sums[n]);
        // Overflow gives infinity, although the rounding is toward zero.
        const uint32_t rounded_up = (std::abs(nearest) > size) & (size < 0x1p128);
        const uint32_t bits = (std::bit_cast<uint32_t>(nearest) - rounded_up) & kept;
        d[n] = std::isnan(nearest) ? f32_format.nan() : bits << 1 == 0 ? 0 : bits;
    }
}

/// One step, from `first` along K, for row `m` of the accumulators from `column` on. Loops over the
/// columns are not unrolled, which lets the compiler vectorize them.
[[gnu::always_inline]] inline void add_step(const Accumulation& how, const Factor& a,
                                            const Factor& b, int m, int column, int first,
                                            double* __restrict sums) {
    const int last = std::min(first + how.products_per_step, a.depth());
    int16_t largest[width];
    std::fill_n(largest, width, -900);
    for (int k = first; k < last; ++k) {
        const int16_t own = a.exponents(k)[m], *others = b.exponents(a.place(m, k)) + column;
#pragma GCC unroll 1
        for (int n = 0; n < width; ++n) largest[n] = std::max(largest[n], int16_t(own + others[n]));
    }
    const int lowest = how.type == Accumulation::f16 ? -14 : -126;
    double unit[width], inverse[width], steps[width];
#pragma GCC unroll 1
    for (int n = 0; n < width; ++n) {
        // Infinities and NaNs pass through the sum as they are, so any finite unit serves them.
        const int top = std::min(std::max<int>(largest[n], exponent_of(sums[n], lowest)), 900);
        unit[n] = power_of_two(top - how.aligned_bits);
        inverse[n] = power_of_two(how.aligned_bits - top);
        steps[n] = std::trunc(sums[n] * inverse[n]);
    }
    for (int k = first; k < last; ++k) {
        const double own = a.values(k)[m], *others = b.values(a.place(m, k)) + column;
#pragma GCC unroll 1
        for (int n = 0; n < width; ++n) steps[n] += std::trunc(own * others[n] * inverse[n]);
    }
    for (int n = 0; n < width; ++n) sums[n] = steps[n] * unit[n];
}

TILEWRIGHT_SIM_VECTORIZED void multiply_rows(const Accumulation& how, const Factor& a,
                                             const Factor& b, uint32_t* d) {
    for (int m = 0; m < a.rows(); ++m) {
        for (int column = 0; column < b.rows(); column += width, d += width) {
            for (int k = 0; k < a.depth(); k += how.products_per_step) {
                double sums[width];
                decode_sums(how, d, sums);
                add_step(how, a, b, m, column, k, sums);
                encode_sums(how, sums, d);
            }
        }
    }
}

const float* table_of(const Element& element) {
    if (element.bits > 16) return nullptr;
    thread_local std::map<std::tuple<int, int, int>, std::vector<float>> tables;
    std::vector<float>& table = tables[{element.kind, element.bits, element.format.exponent_bits}];
    while (table.size() >> element.bits == 0) table.push_back(float(element.decode(table.size())));
    return table.data();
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

void Factor::reset(Element element, int width, int rows, int depth) {
    element_ = element;
    width_ = width;
    rows_ = rows;
    depth_ = depth;
    min_exponent_ = element.format.min_exponent();
    table_ = table_of(element);
    code_mask_ = low_bits(element.bits);
    values_.resize(rows * depth);
    exponents_.resize(rows * depth);
    places_.clear();
}

void Factor::place_chunk(int row, int chunk, int nibble) {
    places_.resize(rows_ * depth_);
    const int kept = depth_ / chunks();
    for (int i = 0; i < kept; ++i) {
        const int quarter = nibble >> 2 * (2 * i / kept) & 3;
        places_[(chunk * kept + i) * rows_ + row] =
            2 * kept * chunk + quarter * kept / 2 + (kept == 4 ? i % 2 : 0);
    }
}

void Factor::scale_row(int row, uint32_t codes, int blocks, bool is_ue8m0) {
    const int length = depth_ / blocks;
    for (int first = 0; first < depth_; first += length, codes >>= 8) {
        const double scale = is_ue8m0 ? decode_ue8m0(codes) : e4m3_format.decode(codes & 0x7F);
        for (int k = first; k < first + length; ++k) {
            values_[k * rows_ + row] *= scale;
            exponents_[k * rows_ + row] += exponent_of(scale, -1022);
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
    multiply_rows(how, a, b, d);
}

}  // namespace tilewright::sim
