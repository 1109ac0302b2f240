// The recipe of nvfp4x2, which every device follows to the bit. A token is divided by its own fp32
// scale and quantized to NVFP4, and what that leaves is quantized again.
#pragma once

#include "tilewright/kernels/operands/activations.hpp"
#include "tilewright/kernels/quantize/recipes.hpp"

namespace tilewright::detail {

inline constexpr int nvfp4_block = info(Format::nvfp4).block;

TILEWRIGHT_HOST_DEVICE inline float choose_token_scale(uint32_t amax) {
    return choose_float_scale(amax, float_scale_range(Format::nvfp4));
}

/// A block of one term.
struct Nvfp4Term {
    uint32_t codes[nvfp4_block / 8], scale_byte;
    float values[nvfp4_block];

    /// Takes the nearest block out of `rest`. Reciprocals are good enough, since the next term
    /// makes up for them.
    TILEWRIGHT_HOST_DEVICE explicit Nvfp4Term(float (&rest)[nvfp4_block]) {
        float amax = 0;
        for (const float value : rest) amax = fmaxf(amax, fabsf(value));
        scale_byte = greater(encode<DType::ue4m3>(amax * (1 / largest_value<DType::e2m1>())), 1u);
        const float scale = decode<DType::ue4m3>(scale_byte), reciprocal = 1 / scale;
        TILEWRIGHT_UNROLL
        for (int first = 0; first < nvfp4_block; first += 8) {
            float steps[8];
            for (int i = 0; i < 8; ++i) steps[i] = rest[first + i] * reciprocal;
            codes[first / 8] = round_codes(steps);
            for (int i = 0; i < 8; ++i) {
                values[first + i] = steps[i] * scale;
                rest[first + i] = fmaf(-steps[i], scale, rest[first + i]);
            }
        }
    }

private:
    /// Also leaves the codes' values in `steps`.
    static TILEWRIGHT_HOST_DEVICE uint32_t round_codes(float (&steps)[8]) {
        uint32_t word = 0;
#if TILEWRIGHT_ENABLED(cvt_e2m1x2)
        uint32_t pairs[4];
        widen_e2m1(word = round_to_e2m1(steps), pairs);
        for (int i = 0; i < 8; ++i) steps[i] = half_of<DType::f16>(pairs[i / 2], i % 2);
#else
        for (int i = 0; i < 8; ++i) {
            const uint32_t code = encode<DType::e2m1>(steps[i]);
            word |= code << 4 * i, steps[i] = decode<DType::e2m1>(code);
        }
#endif
        return word;
    }
};

/// For devices without FP4 tensor cores. `out` gets the terms' values as SplitActivations lays them
/// out, which both 16-bit types hold, or else x's own in fp32. An item is a block.
struct RoundToTwoTerms {
    ConstMatrixView x;
    const uint32_t* amax;  ///< of each token, as FindAmax leaves it
    MatrixView out;
    int pitch = 0;            ///< of the terms
    float* scales = nullptr;  ///< of each token, beside terms

    Items items() const { return {x.rows, greater<int64_t>(pitch, x.cols) / nvfp4_block}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const int64_t first = index * nvfp4_block;
        const float scale = choose_token_scale(amax[row]), reciprocal = 1 / scale;
        if (scales && first == 0) scales[row] = scale;
        float rest[nvfp4_block];
        for (int i = 0; i < nvfp4_block; ++i)
            rest[i] = first < x.cols ? load_float(x, row, first + i) * reciprocal : 0;
        const Nvfp4Term large(rest), small(rest);
        TILEWRIGHT_UNROLL
        for (int i = 0; i < nvfp4_block; ++i) {
            if (pitch > 0) store_float(out, row, pitch + first + i, large.values[i]);
            store_float(out, row, first + i,
                        pitch > 0 ? small.values[i] : (large.values[i] + small.values[i]) * scale);
        }
    }
};

}  // namespace tilewright::detail
