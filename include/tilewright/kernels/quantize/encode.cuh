// A thread's share of the dense quantizers: 16 neighbouring inputs, and the codes that they become.
#pragma once

#include <cuda_fp8.h>

#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/quantize/amax.cuh"
#include "tilewright/kernels/quantize/jobs.hpp"

namespace tilewright::detail {

template <DType input>
using Piece = Vector<input, piece_size>;

/// The magnitude of encode<element>(value) in the low bits, with junk above, and no branch.
template <DType element>
TILEWRIGHT_DEVICE uint32_t encode_magnitude(float value) {
    constexpr DTypeInfo t = info(element);
    constexpr int dropped = 23 - t.mantissa_bits, least_exponent = 128 - t.bias();
    const float magnitude = fminf(fabsf(value), largest_value<element>());
    const uint32_t binade =
        bit_cast<uint32_t>(fmaxf(magnitude, power_of_two(1 - t.bias()))) & f32_infinity;
    // The sum's last place is the step of that binade, so the hardware rounds.
    const float steps = fmaf(bit_cast<float>(binade), float(1 << dropped), magnitude);
    return bit_cast<uint32_t>(steps) + (binade >> dropped) - (least_exponent << t.mantissa_bits);
}

/// Encodes value_of(0) ... value_of(15) as piece number `index` of contiguous codes.
template <DType element, class ValueOf>
TILEWRIGHT_DEVICE void store_piece(const MatrixView& codes, int64_t index, ValueOf value_of) {
    constexpr int bits = info(element).bits, count = piece_size * bits / 32;
    struct alignas(4 * lesser(count & -count, 4)) Words {
        uint32_t of[count];
    } piece = {};
    auto& words = piece.of;
    if constexpr (bits == 16) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            words[i] = round_pair<element>(value_of(2 * i), value_of(2 * i + 1));
        }
    } else if constexpr (element == DType::e4m3) {
#pragma unroll
        for (int i = 0; i < piece_size; i += 2) {
            const float2 pair{value_of(i), value_of(i + 1)};
            words[i / 4] |= uint32_t(__nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3))
                            << (i % 4 * 8);
        }
    } else if constexpr (element == DType::s8) {
#pragma unroll
        for (int i = 0; i < piece_size; ++i) {
            // The sum's last place is 1, so the hardware rounds, and its low byte is the code.
            const float sum = fmaxf(fminf(value_of(i), 127), -127) + 0x1.8p23f;
            words[i / 4] = __funnelshift_r(words[i / 4], bit_cast<uint32_t>(sum), 8);
        }
    } else if constexpr (element == DType::e2m1 && enabled<Feature::cvt_e2m1x2>) {
#pragma unroll
        for (int word = 0; word < count; ++word) {
            float values[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) values[i] = value_of(8 * word + i);
            words[word] = round_to_e2m1(values);
        }
    } else {
        static_assert(bits < 8 && info(element).specials == Specials::none);
        // Codes are shifted into a group from the last to the first, the sign and then the rest.
        constexpr int group_codes = bits == 4 ? 8 : 4;
#pragma unroll
        for (int first = 0; first < piece_size; first += group_codes) {
            uint32_t group = 0;
#pragma unroll
            for (int i = group_codes - 1; i >= 0; --i) {
                const float value = value_of(first + i);
                group = __funnelshift_l(bit_cast<uint32_t>(value), group, 1);
                group = __funnelshift_l(encode_magnitude<element>(value) << (33 - bits), group,
                                        bits - 1);
            }
            const int word = first * bits / 32, shift = first * bits % 32;
            words[word] |= group << shift;
            if (shift + group_codes * bits > 32) words[word + 1] |= group >> (32 - shift);
        }
    }
    static_cast<Words*>(codes.data)[index] = piece;
}

/// Stores the codes of piece / unit, where no magnitude in the piece is above `largest`.
template <DType element, DType input>
TILEWRIGHT_DEVICE void store_quotients(const MatrixView& codes, int64_t index,
                                       const Piece<input>& piece, float unit, uint32_t amax) {
    const float reciprocal = 1 / unit;
    if (unit > 0x1p-80f && unit < 0x1p80f && bit_cast<float>(amax) * reciprocal < 0x1p40f) {
        // One correction by the exact remainder gives the correctly rounded quotient, as nothing
        // here leaves fp32's normal range. The signs are placed so that -0 stays -0.
        store_piece<element>(codes, index, [&](int i) {
            const float estimate = piece[i] * reciprocal;
            return fmaf(-fmaf(estimate, unit, -piece[i]), reciprocal, estimate);
        });
    } else {
        store_piece<element>(codes, index, [&](int i) { return piece[i] / unit; });
    }
}

/// An MX scale covers the pieces of two neighbouring lanes, so the whole warp calls it.
template <Format format, DType input>
TILEWRIGHT_DEVICE uint32_t amax_under_scale(const Piece<input>& piece) {
    const uint32_t own = amax_of(piece);
    if constexpr (is_mx(format)) {
        static_assert(info(format).block == 2 * piece_size);
        return max(own, __shfl_xor_sync(0xFFFFFFFF, own, 1));
    } else {
        return own;
    }
}

/// Stores the codes of a format with byte scales, and returns the scale.
template <Format format, DType input>
TILEWRIGHT_DEVICE uint32_t store_scaled_piece(const MatrixView& codes, int64_t index,
                                              const Piece<input>& piece, uint32_t amax,
                                              float global_scale, Rounding rounding) {
    constexpr DType element = info(format).element;
    if constexpr (is_mx(format)) {
        const uint32_t byte = choose_mx_scale<element>(amax, rounding);
        const float inverse = power_of_two(info(DType::ue8m0).bias() - int(byte));
        store_piece<element>(codes, index, [&](int i) { return piece[i] * inverse; });
        return byte;
    } else {
        static_assert(info(format).block == piece_size);
        const uint32_t byte = choose_nvfp4_scale(amax, global_scale);
        store_quotients<element>(codes, index, piece, decode_scale(format, byte) * global_scale,
                                 amax);
        return byte;
    }
}

}  // namespace tilewright::detail
