// The arguments that every kernel which multiplies by slabs has.
#pragma once

#include "tilewright/kernels/activations.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/schedule.hpp"
#include "tilewright/kernels/slab/pairings.hpp"

namespace tilewright::detail::slab {

/// Copies of x's scales start and end at multiples of this many tokens.
inline constexpr int x_scale_alignment = 4;

/// The scales of quantized x, if `data` is set.
struct TokenScales {
    const float* data = nullptr;
    uint32_t last = 0;              ///< tokens past this one share its scale
    int64_t chunk_stride = 0;       ///< if the pairing scales x
    const float* global = nullptr;  ///< one more for all tokens, or null
};

/// How sums get into y. All but the last need a dense, aligned y.
enum class Finish {
    rounded,  ///< to 16 bits
    gated,    ///< by interleaved SwiGLU, and then rounded
    in_fp32,
    activated,  ///< by anything else or nothing, plus any residual of y's type, and then rounded
    any,        ///< through the epilogue, which is slower
};

struct Product {
    Weights w;
    Experts experts;
    Schedule schedule;
    int m;
    TokenScales x_scales;
    XTerms x_terms;
    ConstMatrixView bias;  ///< a row for each expert
    MatrixView y;
    Finish finish;
    void* workspace;
};

/// The arguments of the kernel that makes x an FP8 operand.
struct Feed {
    static constexpr int piece = 8;  ///< rows of x can be read in whole pieces of so many values

    ConstMatrixView x;             ///< 16-bit values, or the codes of `quantized`
    ConstQuantizedView quantized;  ///< for its scales
    MatrixView codes;              ///< padded to whole chunks
    float* scales;
    int64_t scale_pitch;  ///< between chunks, or 0 for one scale per token
    bool folded;          ///< K is reordered, as for folded weights
    bool by_tile;         ///< each chunk of a token chooses its own scale
    bool settles;         ///< the next kernel may only start when all earlier ones have finished
};

}  // namespace tilewright::detail::slab
