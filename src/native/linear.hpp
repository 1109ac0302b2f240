// What `pack`, `linear` and `explain` need of the sm_100 and sm_120 kernels.
#pragma once

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "scratch.hpp"
#include "tilewright/gemm/explain.hpp"
#include "tilewright/kernels/native/weights.hpp"

namespace tilewright::detail::native {

/// Whether that target should pack them in this order, which holds any weights.
bool suits(const PackedView& w, Target target);

/// One layer or expert, at `data`, whose tables are PackedMap's.
void pack(const ConstQuantizedView& q, const PackedView& w, void* data, const Queue& queue);
/// Writes all but the global scale.
void unpack(const PackedView& w, const QuantizedView& out, const Queue& queue);

/// A call on weights in this order. The slow exact job takes the rare ones that no kernel does.
class Linear {
public:
    /// x has rows. Throws if the config does not fit.
    Linear(const Input& x, const PackedView& w, const LinearOptions& options, gpu::Facts facts);

    /// The plan's own, which follows all that `run` takes from its scratch.
    std::size_t workspace_bytes() const { return plan_ ? plan_->workspace_bytes : 0; }

    /// Takes x after any quantizing; a plain one as a view of format bf16 or fp16. While `scratch`
    /// only counts, it starts no work.
    void run(const ConstQuantizedView& x, const Experts& experts, const ConstMatrixView& bias,
             const Epilogue& epilogue, Scratch& scratch, const Queue& queue) const;

    /// Its candidates have only their plans' own workspace.
    Explanation explain() const;

private:
    PackedView w_;
    Target target_;
    std::string obstacle_;  ///< why there is no plan
    std::optional<Plan> plan_;
    bool forced_;
};

}  // namespace tilewright::detail::native
