// INT8 to bf16 or fp16, exactly.
#pragma once

#include "tilewright/kernels/dequant/scale_codes.hpp"
#if defined(__CUDACC__)
#include "tilewright/kernels/dequant/decoder.cuh"
#endif

namespace tilewright::detail::dequant {

#if defined(__CUDACC__)
/// A code is dropped into the mantissa of a base, which is then taken off. bf16 has room for only
/// seven bits, so there the sign goes into the exponent of what is taken off, and doubles it.
template <Order order, DType type>
class Int8Decoder {
public:
    TILEWRIGHT_DEVICE explicit Int8Decoder(const DecoderRoom& room) {
        if constexpr (type == DType::bf16)
            base_ = warp_uniform(both_halves((127 + 7 - room.header.headroom) << 7));
    }
    TILEWRIGHT_DEVICE void start(const uint32_t*, int) {}

    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        uint32_t words[4];
        load_words<order>(chunk, thread, 4 * half, words);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const uint32_t pair = words[i / 2] >> i % 2 * 8;
            if constexpr (type == DType::bf16) {
                a[i / 4][i % 4] =
                    add_pair<type>(mask_or(pair, both_halves(0x7F), base_),
                                   mask_or(pair, both_halves(0x80), base_ | both_halves(0x8000)));
            } else {
                const uint32_t based = (pair & both_halves(0xFF)) ^ base_;
                a[i / 4][i % 4] = add_pair<type>(based, base_ | both_halves(0x8000));
            }
        }
    }

private:
    uint32_t base_ = both_halves(0x6480);  // fp16's 1024 + 128
};
#endif

struct Int8 : Packer {
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        return info(format).element == DType::s8 && info(operand).bits == 16;
    }

    /// A word has two pairs, a byte in each of its halves.
    TILEWRIGHT_CONSTEXPR static int code_bit(Order, int value, int bit) {
        return 32 * (value / 4) + 16 * (value % 2) + 8 * (value / 2 % 2) + bit;
    }

    /// The headroom is ToHalf's, as far as every row's factor stays finite. It is even, which
    /// leaves the last bit of the base's exponent to the sign.
    static Header header(Order, std::span<const RowFacts> rows) {
        int wanted = 0, allowed = 40;
        for (const RowFacts& row : rows) {
            if (float_scale(row) == 0) continue;
            wanted = std::max(wanted, 1 - std::ilogb(float_scale(row)));
            allowed = std::min(allowed, 127 - std::ilogb(float_scale(row)));
        }
        const int headroom = std::min(wanted, allowed) & ~1;
        return {headroom, std::ldexp(1.0f, -headroom), 0};
    }

#if defined(__CUDACC__)
    template <Order order, DType operand>
    using Decoder = Int8Decoder<order, operand>;
#endif
};

}  // namespace tilewright::detail::dequant
