// What a family of kernels tells the planner, and the plan that it gets back.
#pragma once

#include <compare>
#include <string>

#include "gemm/gemm.hpp"
#include "gemm/steps.hpp"
#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail {

inline constexpr int max_cluster = 8;
inline constexpr int reserved_shared_bytes = 1024;  // the system's, in each CTA

/// What a choice of plan depends on.
struct Problem {
    const struct Family* family;
    int types;      ///< a row of the family's operand types
    int sm;         ///< of the GPU, or of its `known_kin`
    Suffix suffix;  ///< of the code that it runs
    int sm_count, shared_bytes, experts;
    int64_t m, n, k, batches;
    bool batch_invariant, is_custom;

    Target target() const { return {sm, suffix}; }

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy mistakes the 0 that <=> compares with
    auto operator<=>(const Problem&) const = default;
};

/// What becomes of tiles that do not fill a wave of CTAs.
enum class Split {
    whole,    ///< nothing: CTAs idle
    even,     ///< split-K: each is cut into the same number of parts
    stream,   ///< stream-K: all CTAs take equal runs of them
    cluster,  ///< split-K within a cluster, which every tile has to itself
};

/// A kernel with one way to put its CTAs on the SMs. Without `tokens`, it has no schedule.
struct Tiling {
    std::string name = {};    ///< a config is this and a split; by default the extents
    std::string layout;       ///< for `explain`, such as "on 4x2 warps"
    std::string instruction;  ///< what multiplies
    int shape = 0;            ///< its row in the family's tiles
    int types = -1;   ///< the row of operand types whose kernel it runs; by default the problem's
    int variant = 0;  ///< what else the family tells its tilings apart by

    int tokens = 0, rows = 0, depth = 0;  ///< of a cluster's tile, and of one step
    int cluster_size = 1;                 ///< the CTAs that share a tile's operands
    int blocks_per_sm = 1;
    int threads = 0, stages = 0, shared_bytes = 0;
    int band_tokens = 1024;  ///< a wave with about so many reads the least from memory

    int split_k_cluster = 0;  ///< if not 0, its only split is Split::cluster, among so many CTAs
    int reduce_threads = 0;   ///< of each CTA in StreamKReduce, or 0 if it has none
    int sum_bytes = 4;
    bool is_batch_invariant = true, takes_custom = true;
    const void* kernel = nullptr;  ///< null if this build has none; the planner finds it

    /// The accumulators that each CTA leaves for StreamKReduce.
    int partial_bytes() const { return sum_bytes * tokens * rows / cluster_size; }
};

struct Plan {
    Problem problem;
    const Tiling* tiling;  ///< lives for ever
    Split split;
    Schedule schedule;  ///< its blocks are clusters of `cluster_size`
    double estimated_us = 0;

    bool is_built() const { return tiling->tokens == 0 || tiling->kernel; }
    /// The workspace of each CTA of a cluster.
    int64_t reduce_bytes() const {
        return schedule.workspace_bytes(tiling->reduce_threads, tiling->partial_bytes());
    }
};

/// A row of the planner's table.
struct Family {
    const char* name;  ///< its namespace in kernels/
    /// Its row of operand types for that product, or -1 if it does not serve it.
    int (*find_types)(const Gemm&);
    int shapes;  ///< the rows of its table of tiles
    /// Those of one such row, for the problem's types, GPU and experts.
    std::vector<Tiling> (*tilings)(const Problem&, int shape);
    /// Brings the operands into the kernel's form, and launches it.
    void (*add_steps)(const Gemm&, const Plan&, Steps&);
    /// For `explain`: what happens besides the plain product, as clauses that start with "; ".
    std::string (*notes)(const Gemm&, const Plan&);
    /// The time of one call in a chain, with weights that are not in L2. Without it, the first
    /// wins.
    double (*estimate_us)(const Plan&) = nullptr;
    /// False for plans that no model is needed to reject. A config may still name them.
    bool (*is_promising)(const Plan&) = nullptr;
    /// The config that asks for this family where an earlier one would serve.
    const char* config = nullptr;
    /// Whether its steps along K go through all terms of x, and not once through w for each.
    bool walks_terms = false;
};

/// Takes the plan's workspace.
GemmParams make_params(const Gemm& gemm, const Plan& plan, OperandScales x, OperandScales w,
                       Steps& steps);

/// Starts a plan's kernel, or the user's instance of it. `shape` may be changed first.
struct Launch {
    Launch(const Gemm& gemm, const Plan& plan);
    void operator()(const void* params, const Queue& queue) const;

    const void *kernel, *function;
    gpu::LaunchShape shape;
};

}  // namespace tilewright::detail
