// A whole mixture-of-experts layer as one call, and one product of experts in the masked layout.
#pragma once

#include "tilewright/gemm/owning.hpp"

namespace tilewright {

/// Two stacks of E experts, which `pack` makes of spans.
struct MoeWeights {
    PackedView gate_up;  ///< [2 I, H] each for a gated activation, else [I, H]
    PackedView down;     ///< [N, I] each
};

/// The router's choice, which stays on the device. Both are [M, top_k].
struct MoeRouting {
    /// s32 or s64. An id outside 0 to E - 1, such as -1, is skipped whatever its weight.
    ConstMatrixView expert_ids;
    ConstMatrixView expert_weights;  ///< f32, bf16 or f16
};

/// Each option means what it does in LinearOptions.
struct MoeOptions {
    Activation activation = Activation::swiglu;
    Gate gate = {};
    ConstMatrixView gate_up_bias = {};
    ConstMatrixView down_bias = {};  ///< added before the expert's weight is applied
    ConstMatrixView gate_up_input_scale = {};
    ConstMatrixView down_input_scale = {};
    bool fast_accumulation = false;
    bool batch_invariant = false;
    std::span<std::byte> workspace = {};
    int threads = 0;
    /// An expert's weight multiplies its input, which is rounded to x's type, and not its result.
    bool weights_on_input = false;
};

/// The scratch memory that `moe_into` needs, whichever experts are chosen.
std::size_t moe_workspace_bytes(const ConstMatrixView& x, const MoeWeights& w,
                                const MoeRouting& routing, const MoeOptions& options = {});

/// y[t] = the sum over j, in fp32 and in that order, of expert_weights[t, j] x
/// down(activation(gate_up(x[t]))) for expert expert_ids[t, j]. x is [M, H] of bf16 or f16, to
/// which both products are rounded. y is [M, N] of bf16, f16 or f32, and may overlap x. On a GPU it
/// is asynchronous, never allocates, and can be captured in a CUDA graph.
void moe_into(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
              const MatrixView& y, const MoeOptions& options = {}, Stream stream = nullptr);

/// Allocates y, of x's type, and the workspace unless `options` has one.
Matrix moe(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
           const MoeOptions& options = {}, Stream stream = nullptr);

/// The scratch memory that `masked_linear_into` needs, whatever the counts.
std::size_t masked_workspace_bytes(const ConstMatrixView& x, const PackedView& w,
                                   const ConstMatrixView& counts, const MatrixView& y,
                                   const LinearOptions& options = {});

/// `linear_into` for E experts that each own `capacity` rows of x and y, as all-to-all dispatch
/// leaves them. counts is s32 [1, E] on the device, and takes the place of `offsets`: expert e
/// multiplies its first counts[e] rows. Its other rows of x are not read, and those of y become
/// zeros. y may overlap x.
void masked_linear_into(const ConstMatrixView& x, const PackedView& w,
                        const ConstMatrixView& counts, const MatrixView& y,
                        const LinearOptions& options = {}, Stream stream = nullptr);

}  // namespace tilewright
