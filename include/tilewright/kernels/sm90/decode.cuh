// Turns packed words into wgmma's A registers, exactly.
//
// An e2m1 code's three magnitude bits, dropped on the boundary between a wider float's exponent and
// mantissa, are its value times 2^-126 (bf16) or 2^-14 (fp16); 0.5 lands on a subnormal. One packed
// multiply by the block's scale finishes a pair. Logic runs at half rate and bounds small batches,
// so shifts go left, where the multiplier can do them.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/sm90/weight_order.hpp"

namespace tilewright::detail::sm90 {

/// A thread's share of one chunk of one slab.
template <Format format>
struct ChunkWords {
    alignas(16) uint32_t codes[chunk_steps];
    alignas(8) uint32_t scales[scale_words(format)];

    TILEWRIGHT_DEVICE void load(const uint8_t* chunk, int thread) {
        const int row_pair = at<code_rows>(thread, 0) / 2;
        *reinterpret_cast<uint4*>(codes) = reinterpret_cast<const uint4*>(chunk)[thread];
        if constexpr (scale_words(format) == 2) {
            *reinterpret_cast<uint2*>(scales) =
                reinterpret_cast<const uint2*>(chunk + chunk_code_bytes)[row_pair];
        } else {
            scales[0] = reinterpret_cast<const uint32_t*>(chunk + chunk_code_bytes)[row_pair];
        }
    }
};

TILEWRIGHT_CONSTEXPR uint32_t both_halves(uint32_t half) { return half << 16 | half; }

template <Format format, DType type>
class Decoder {
public:
    /// The shuffles keep ptxas from working these out again in every step.
    TILEWRIGHT_DEVICE explicit Decoder(int headroom)
        : factor_(
              warp_uniform(is_bf16 ? both_halves((unit - headroom) << 7) : (126 - headroom) << 23)),
          minus_floor_(
              is_bf16 && !is_mx(format)
                  ? warp_uniform(both_halves(0x8000 | (unit - headroom + floor - 127) << 7))
                  : 0) {}

    /// What the accumulators need besides the row's factor.
    TILEWRIGHT_DEVICE float adjust(float row_factor) const {
        return is_bf16 ? row_factor : row_factor * __uint_as_float(factor_);
    }

    TILEWRIGHT_DEVICE void decode(const ChunkWords<format>& words, int step,
                                  uint32_t (&a)[4]) const {
        const int block = step * step_depth / info(format).block;
        const uint32_t scales = widen_scales(words.scales[block / 2], block % 2);
        widen_codes(words.codes[step], a);
        a[0] = multiply_pair<type, row_of<0>>(a[0], scales);
        a[1] = multiply_pair<type, row_of<1>>(a[1], scales);
        a[2] = multiply_pair<type, row_of<2>>(a[2], scales);
        a[3] = multiply_pair<type, row_of<3>>(a[3], scales);
    }

private:
    static constexpr bool is_bf16 = type == DType::bf16;
    /// bf16 exponent fields: of a scale whose own exponent is 0, and of the factor that then takes
    /// a code times the top scale to its plain value.
    static constexpr int floor = 192, unit = 127 + 126 + 127 - top_exponent - floor;
    template <int reg>
    static constexpr int row_of = at<code_rows>(0, 2 * reg);

    static TILEWRIGHT_DEVICE void widen_codes(uint32_t word, uint32_t (&a)[4]) {
        // The last pair's bits, brought down to 0, 1, 3 and 4. Multiplying then makes several
        // shifted copies at once, which do not collide.
        const uint32_t last = (word >> 10) & both_halves(0x001B);
        if constexpr (is_bf16) {
            constexpr uint32_t mask = both_halves(0x81C0);
#pragma unroll
            for (int pair = 0; pair < 3; ++pair) a[pair] = (word << 3 * pair) & mask;
            a[3] = (last * (1 << 3 | 1 << 8 | 1 << 14)) & mask;
        } else {
            // fp16 wants the magnitude three bits higher, so the sign travels apart.
            constexpr uint32_t sign = both_halves(0x8000), magnitude = both_halves(0x0E00);
#pragma unroll
            for (int pair = 0; pair < 3; ++pair) {
                a[pair] = mask_or(word << 3 * pair, sign, (word << 3 * (pair + 1)) & magnitude);
            }
            a[3] = mask_or(word << 4, sign, (last * (1 << 6 | 1 << 11)) & magnitude);
        }
    }

    /// The scales of the thread's two rows.
    TILEWRIGHT_DEVICE uint32_t widen_scales(uint32_t word, bool odd) const {
        constexpr uint32_t byte_mask = is_mx(format) ? 0xF8 : 0xFF;
        constexpr int shift = info(type).mantissa_bits - 3;
        const int rotation = shift - scale_shift - (odd ? odd_scale_rotation : 0);
        const uint32_t placed = odd ? __funnelshift_l(word, word, rotation) : word << rotation;
        if constexpr (is_bf16) {
            // A floor under the exponent makes up for the codes' 2^-126. A zero scale is then the
            // floor itself: subtracting that gives 0, and is lost in rounding from any other scale.
            const uint32_t raised =
                mask_or(placed, both_halves(byte_mask << shift), both_halves(floor << 7));
            return fma_bf16_pair(raised, factor_, minus_floor_);
        } else {
            // An all-zero MX block may have any exponent, and infinity would make it NaN.
            const uint32_t scales = placed & both_halves(byte_mask << shift);
            return is_mx(format) ? min_f16_pair(scales, both_halves(top_exponent << 10)) : scales;
        }
    }

    uint32_t factor_;  ///< bf16: two of 2^(unit - headroom). fp16: the fp32 2^-(headroom + 1)
    uint32_t minus_floor_;
};

}  // namespace tilewright::detail::sm90
