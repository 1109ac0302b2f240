// Operands of int8, fp32 or fp64, as the tensor cores take them.
#pragma once

#include <optional>

#include "tilewright/kernels/operands/widen.hpp"

namespace tilewright::detail {

/// Up to this K, no sum of int8 products leaves int32.
inline constexpr int64_t max_int8_depth = INT32_MAX / (128 * 128);

/// Whether the tensor cores multiply these formats as integers.
inline bool is_int8_pair(std::optional<Format> x, Format w, int64_t k) {
    return x == Format::int8_row && w == Format::int8_row && k <= max_int8_depth;
}

/// An fp32 product as three of TF32, which lie one after another along K:
///
///   x w = (low(x) nearest(w) + high(x) low(w)) / gain + high(x) high(w)
///
/// `high` truncates, so all three have the sign of x w, and an overflow gives an infinity and not a
/// NaN. `low` is the rest times `gain`, which keeps its bits near the bottom of the range. Only the
/// last product meets infinities and NaNs.
struct Tf32Terms {
    static constexpr int count = 3;
    static constexpr float gain = 0x1p10f;
    static constexpr uint32_t step = 1 << 13;  ///< TF32's last place, in the bits of an fp32

    TILEWRIGHT_HOST_DEVICE static float truncated(float value) {
        return bit_cast<float>(bit_cast<uint32_t>(value) & -step);
    }
    /// To the nearest, ties to even.
    TILEWRIGHT_HOST_DEVICE static float rounded(float value) {
        const auto bits = bit_cast<uint32_t>(value);
        if (magnitude_bits(value) > f32_infinity) return bit_cast<float>(f32_nan);
        return bit_cast<float>((bits + step / 2 - 1 + bits / step % 2) & -step);
    }

    TILEWRIGHT_HOST_DEVICE static float in_slot(int slot, bool is_w, float value) {
        if (!is_finite(value)) return slot + 1 == count ? rounded(value) : 0;
        float high = truncated(value);
        // An infinity must not meet a zero.
        if (high == 0 && value != 0) high = bit_cast<float>(bit_cast<uint32_t>(high) | step);
        // The largest numbers must not round up.
        const auto nearest = [&](float part) {
            return is_finite(rounded(value)) ? rounded(part) : truncated(part);
        };
        if (slot == int(is_w)) return nearest((value - high) * gain);
        return slot == 0 ? nearest(value) : high;
    }
};

/// Copies a matrix into aligned rows that end in zeros, and stacks a batch along them. fp32 is
/// rounded to TF32, or split into its terms. An item is `bytes` of a row.
struct StagePlain {
    static constexpr int bytes = 32;
    ConstMatrixView from;
    int64_t batch_stride;
    MatrixView to;
    int slots = 1;                ///< or Tf32Terms::count, each padded to `promoted_depth`
    float* run_scales = nullptr;  ///< given for w's terms: the factor of each `promoted_depth`

    /// Neighbouring items read neighbouring elements.
    TILEWRIGHT_HOST_DEVICE bool goes_down() const { return from.row_stride < from.col_stride; }
    Items items() const {
        const int64_t pieces = to.row_stride / slots * info(to.type).bits / 8 / bytes;
        return goes_down() ? Items{pieces, to.rows} : Items{to.rows, pieces};
    }
    TILEWRIGHT_HOST_DEVICE void operator()(uint32_t outer, uint32_t inner) const {
        const uint32_t line = goes_down() ? inner : outer, piece = goes_down() ? outer : inner;
        to.type == DType::f32   ? copy<float>(line, piece)
        : to.type == DType::f64 ? copy<double>(line, piece)
                                : copy<uint8_t>(line, piece);
    }

private:
    template <class T>
    TILEWRIGHT_HOST_DEVICE void copy(uint32_t line, uint32_t piece) const {
        constexpr int span = bytes / sizeof(T);
        struct alignas(16) Piece {
            T values[span];
        } given;
        const uint32_t rows = from.rows, first = piece * span;
        const T* source = &from.at<const T>(line % rows, first) + line / rows * batch_stride;
        for (int i = 0; i < span; ++i)
            given.values[i] = first + i < from.cols ? source[i * from.col_stride] : 0;
        const uint32_t pitch = uint32_t(to.row_stride) / slots;
        TILEWRIGHT_ROLLED
        for (int slot = 0; slot < slots; ++slot) {
            Piece own = given;
            const uint32_t col = slot * pitch + first;
            if constexpr (same_type<T, float>) {
                for (float& value : own.values) {
                    value = slots == 1 ? Tf32Terms::rounded(value)
                                       : Tf32Terms::in_slot(slot, run_scales, value);
                }
                if (run_scales && line == 0 && col % promoted_depth == 0)
                    run_scales[col / promoted_depth] = slot + 1 < slots ? 1 / Tf32Terms::gain : 1;
            }
            reinterpret_cast<Piece&>(to.at<T>(line, col)) = own;
        }
    }
};

}  // namespace tilewright::detail
