// Weights whose codes the tensor cores take as they are, and fp16 ones beside bf16 x.
#pragma once

#include "tilewright/kernels/dequant/scale_codes.hpp"
#if defined(__CUDACC__)
#include "tilewright/kernels/dequant/decoder.cuh"
#endif

namespace tilewright::detail::dequant {

#if defined(__CUDACC__)
/// One K step of an FP8 operand, for a warpgroup.
inline constexpr TiledCopy load_a{"ldmatrix_x4"_copy, {weight_atom(8).a_layout(), 64, 32}, 8};

/// For weights that already have the operand's type.
template <Order order>
class LoadCodes {
public:
    TILEWRIGHT_DEVICE explicit LoadCodes(const DecoderRoom&) {
        if constexpr (order.is_operand_tile())
            offset_ = opaque(
                SharedCopy<load_a, operand_slab>::offset({}, threadIdx.x % group_threads, 0));
    }
    TILEWRIGHT_DEVICE void start(const uint32_t*, int) {}
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        constexpr int step_depth = order.step_depth();
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if constexpr (order.is_operand_tile()) {
                // The swizzle makes a move along K an exclusive or.
                copy<load_a.atom>(a[i],
                                  shared_address(chunk) + (offset_ ^ (2 * half + i) * step_depth));
            } else {
                load_words<order>(chunk, thread, 8 * half + 4 * i, a[i]);
            }
        }
    }

private:
    uint32_t offset_ = 0;
};

/// fp16 weights as two bf16 terms, exactly.
template <Order order>
class SplitToBf16 : public LoadCodes<order> {
public:
    using LoadCodes<order>::LoadCodes;
    TILEWRIGHT_DEVICE void choose_term(int term) { is_rest_ = term; }
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        LoadCodes<order>::decode(chunk, thread, half, a);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            uint32_t& pair = a[i / 4][i % 4];
            pair = bf16_terms(half_of<DType::f16>(pair, 0), half_of<DType::f16>(pair, 1), is_rest_);
        }
    }

private:
    bool is_rest_ = false;
};
#endif

struct NoDecode : Packer {
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        const bool splits = format == Format::fp16 && operand == DType::bf16;
        return splits || (info(format).element == operand && !has_byte_scales(format));
    }

#if defined(__CUDACC__)
    template <Order order, DType operand>
    using Decoder =
        Either<info(order.format).element == operand, LoadCodes<order>, SplitToBf16<order>>;
#endif
};

}  // namespace tilewright::detail::dequant
