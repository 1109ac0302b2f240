// Which kernel a call runs, and why.
#pragma once

#include <string>
#include <vector>

#include "tilewright/gemm/linear.hpp"
#include "tilewright/gemm/matmul.hpp"

namespace tilewright {

/// One way to run a call.
struct Candidate {
    std::string config = {};       ///< its name, which LinearOptions::config takes
    std::string summary = {};      ///< the tile and the division of work, in words
    std::string instruction = {};  ///< what multiplies: a PTX opcode, or the CPU's vector extension
    int shared_bytes = 0;          ///< for each CTA
    std::size_t workspace_bytes = 0;
    double estimated_us = 0;  ///< from the planner's model, not a measurement; 0 if it has none
};

struct Explanation {
    std::string target;  ///< such as "sm_90a", or "cpu"
    std::string reason;
    std::vector<Candidate> candidates;  ///< the first one runs
};

/// Explains a real call. x's data is not read, but on a GPU it waits to read a few bytes of w's.
Explanation explain(const Input& x, const PackedView& w, const LinearOptions& options = {});

struct ExplainOptions {
    std::optional<Format> activations = {};  ///< as for packing; bf16 or fp16 names x's type
    /// A GPU target or "cpu". Empty means the first GPU here, or else sm_90a.
    std::string_view target = {};
    int sm_count = 0;  ///< 0 means that of the GPU here, or else of the target's usual card
    std::string_view config = {};
    bool fast_accumulation = false;
    Sparsity sparsity = Sparsity::none;
};

/// Explains a shape on any target, whether or not this build or this machine has it.
Explanation explain(int64_t m, int64_t n, int64_t k, Format format,
                    const ExplainOptions& options = {});

/// Both forms for `matmul`, which has no choice of config, and so one candidate. Here
/// `options.activations` is a's format, `format` is b's, and both are dense and row-major.
Explanation explain_matmul(int64_t m, int64_t n, int64_t k, Format format,
                           const ExplainOptions& options = {});
Explanation explain_matmul(const Input& a, const Input& b, const MatmulOptions& options = {});

}  // namespace tilewright
