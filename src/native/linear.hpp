// What `pack` and `linear` need of the sm_100 and sm_120 kernels.
#pragma once

#include "native/launch.hpp"
#include "tilewright/gemm/linear.hpp"

namespace tilewright::detail::native {

/// -1 unless a GPU that runs that target's code should pack them as Weights. Beside 16-bit weights,
/// x is brought to their type.
int find_pairing(const PackedView& w, Target code);

/// That TMA can read them.
void check_address(const PackedView& w);

// These two leave the global scales to the caller.
void pack(const ConstQuantizedView& q, const Weights& to, const Queue& queue);
void unpack(const Weights& from, const QuantizedView& out, const Queue& queue);

/// All of a call but x. The weights and their global scales are those of the first expert.
struct Layer {
    Weights w;
    const float* global_scales;
    Experts experts;
    ConstMatrixView bias;
    Epilogue epilogue;
    int x_term_pitch;  ///< see XTerms
};

// While `scratch` only counts, these two start no work and have no plan. The plan's own workspace
// follows what they take.
void linear(const Plan* plan, const ConstQuantizedView& x, const Layer& layer, Scratch& scratch,
            const Queue& queue);
/// Quantizes a dense x to a format with block scales first. `input_scale` may be null.
void quantizing_linear(const Plan* plan, const ConstMatrixView& x, Format format,
                       const float* input_scale, const Layer& layer, Scratch& scratch,
                       const Queue& queue);

}  // namespace tilewright::detail::native
