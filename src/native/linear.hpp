// What `pack` and `linear` need of the sm_100 and sm_120 kernels.
#pragma once

#include "native/launch.hpp"
#include "tilewright/gemm/linear.hpp"

namespace tilewright::detail::native {

/// Whether a GPU that runs that target's code should pack them as Weights.
bool suits(const PackedView& w, Target code);

/// For weights packed so, or -1. A quantized x is widened to meet bf16 weights.
int find_pairing(const Input& x, const PackedView& w, Target code);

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
};

// While `scratch` only counts, these two start no work and have no plan. The plan's own workspace
// follows what they take.
void linear(const Plan* plan, const ConstQuantizedView& x, const Layer& layer, Scratch& scratch,
            const Queue& queue);
/// Quantizes a dense x to a format with block scales first. `input_scale` may be null.
void quantizing_linear(const Plan* plan, const ConstMatrixView& x, Format format,
                       const float* input_scale, const Layer& layer, Scratch& scratch,
                       const Queue& queue);

/// The slow exact job, for a call that has no pairing.
void plain_linear(const ConstQuantizedView& x, const Layer& layer, const Queue& queue);

}  // namespace tilewright::detail::native
