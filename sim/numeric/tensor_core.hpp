// The arithmetic of a matrix instruction, apart from where its operands live.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "numeric/float_format.hpp"

namespace tilewright::sim {

/// The element type of an A or B operand.
struct Element {
    enum Kind : uint8_t { floating, unsigned_int, signed_int };

    Kind kind = floating;
    int bits = 0;  // that it occupies when densely packed
    FloatFormat format = f32_format;

    static std::optional<Element> named(std::string_view name);

    double decode(uint32_t code) const {
        if (kind == floating) return format.decode(code >> (bits - format.bits()));
        const int value = code & low_bits(bits);
        return kind == signed_int && value >> (bits - 1) ? value - (1 << bits) : value;
    }
};

/// At least `lowest`, except for zero, whose exponent is below any product's. Four of these add up
/// within 16 bits.
inline int exponent_of(double value, int lowest) {
    const int exponent = int(field(std::bit_cast<uint64_t>(value), 52, 11)) - 1023;
    return exponent == -1023 ? -8000 : std::max(exponent, lowest);
}

/// A (M x K) or B (N x K), decoded. Rows are the fast index, for the host's vector unit.
class Factor {
public:
    /// Its elements lie `width` bits apart.
    void reset(Element element, int width, int rows, int depth);

    void set(int row, int k, uint32_t code) {
        const double value = table_ ? table_[code & code_mask_] : element_.decode(code);
        values_[k * rows_ + row] = value;
        exponents_[k * rows_ + row] = exponent_of(value, min_exponent_);
    }
    /// Sets the elements packed in the `index`-th four bytes of a row.
    void set_word(int row, int index, uint32_t word) {
        const int count = 32 / width_;
        for (int i = 0; i < count; ++i) set(row, index * count + i, word >> i * width_);
    }
    /// Makes this the kept half of a sparse A: a nibble says which two quarters of a chunk it has.
    void place_chunk(int row, int chunk, int nibble);
    /// Multiplies each of a row's `blocks` equal parts by a byte of `codes`, ue8m0 or ue4m3.
    void scale_row(int row, uint32_t codes, int blocks, bool is_ue8m0);
    void negate();

    const Element& element() const { return element_; }
    int rows() const { return rows_; }
    int depth() const { return depth_; }
    int width() const { return width_; }
    /// Of a sparse A's row. The kept half of each is two bytes, or four of wider elements.
    int chunks() const { return depth_ * width_ / (width_ < 16 ? 16 : 32); }
    /// The column of B that an element meets.
    int place(int row, int k) const { return places_.empty() ? k : places_[k * rows_ + row]; }
    const double* values(int k) const { return &values_[k * rows_]; }
    /// What the hardware aligns products by.
    const int16_t* exponents(int k) const { return &exponents_[k * rows_]; }

private:
    Element element_;
    int width_ = 0, rows_ = 0, depth_ = 0;
    int min_exponent_ = 0;
    const float* table_ = nullptr;  // the value of each code, for up to 16 bits
    uint32_t code_mask_ = 0;
    std::vector<double> values_;
    std::vector<int16_t> exponents_;
    std::vector<uint8_t> places_;  // empty if dense
};

/// How products are summed. Each step aligns some products and the accumulator to the largest of
/// them, cuts each to `aligned_bits` fraction bits, adds, and cuts the sum to `result_bits`.
struct Accumulation {
    enum Type : uint8_t { f16, f32, s32 };

    Type type = f32;
    int products_per_step = 16, aligned_bits = 25, result_bits = 23;
    bool saturate = false;  // for s32

    /// What the tensor cores of `capability` (90 for 9.0) do with inputs `width` bits apart.
    static Accumulation of(int capability, int width, Type type);
};

/// d[m * N + n] += sum over k of a[m][k] * b[n][a.place(m, k)], where d holds the bits of
/// accumulators. N is a multiple of 8.
void multiply_add(const Accumulation& how, const Factor& a, const Factor& b, uint32_t* d);

}  // namespace tilewright::sim
