// x beside fp8_block weights, on GPUs whose tensor cores have no FP8.
#pragma once

#include "tilewright/kernels/recipes.hpp"

namespace tilewright::detail::sm80 {

/// Quantizes x to FP8 with a scale for every 128 of a token, which is an item. The codes become
/// bf16, which holds them exactly.
struct TileCodes {
    static constexpr int span = info(Format::fp8_block).block;
    ConstMatrixView x;
    MatrixView codes;
    MatrixView scales;  ///< [tile, token]

    int64_t count() const { return scales.rows * scales.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t token = item / scales.rows, tile = item % scales.rows;
        const int64_t end = lesser((tile + 1) * span, x.cols);
        uint32_t largest = 0;
        for (int64_t k = tile * span; k < end; ++k)
            largest = greater(largest, magnitude_bits(load_float(x, token, k)));
        const float scale = choose_float_scale(largest, largest_value<DType::e4m3>());
        scales.at<float>(tile, token) = scale;
        for (int64_t k = tile * span; k < end; ++k) {
            const uint32_t code = encode<DType::e4m3>(load_float(x, token, k) / scale);
            codes.at<uint16_t>(token, k) = encode<DType::bf16>(decode<DType::e4m3>(code));
        }
    }
};

}  // namespace tilewright::detail::sm80
