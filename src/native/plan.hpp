// Chooses the tile and the division of work for a product of two K-major operands. Needs no GPU.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "slab/problem.hpp"
#include "tilewright/kernels/native/pairings.hpp"
#include "tilewright/target/target.hpp"

namespace tilewright::detail::native {

/// The boxes that one copy brings.
struct Boxes {
    int x_rows, w_rows;
    int depth;  ///< of codes: 64 or 128 bytes in shared memory, which is also the swizzle
    int x_scale_rows, w_scale_rows;  ///< in blocks of 128
    int scale_depth;                 ///< the K whose scales come together: at most 4 blocks
};

/// One kernel, as its family describes it to the planner.
struct Tiling {
    int id;                   ///< the family's own number for it
    std::string name;         ///< unique for a pairing, such as "128x128x128"
    std::string layout;       ///< for `explain`, such as "on 4x2 warps"
    std::string instruction;  ///< its PTX opcode
    int tokens, rows, depth;  ///< of a team's tile, and of one step
    int team;                 ///< blocks, and SMs, to a tile
    int stages, shared_bytes;
    Boxes boxes;
    /// The threads of each block that keep partial sums, or 0 if it cannot split K. The workspace
    /// has `team` equal parts of schedule.workspace_bytes(sum_threads, tokens x rows x 4 / team).
    int sum_threads;
    /// Estimates for the ranking: what the tensor cores need for one step, and what a tile adds.
    double step_cycles, tile_cycles;
};

/// sm80 is for `matmul` alone, and numbers its own pairings.
enum class Family { none, sm80, sm100, sm120 };
/// The one with block-scaled instructions for that target, if there is one.
Family family_of(Target target);

/// Its row in `pairings`, or -1 if that target has no such kernel.
int find_pairing(Format x, Format w, Target target);

/// No extent is 0.
struct Problem {
    int64_t m, n, k;
    Family family;
    int pairing;
    int sm_count;
    int experts = 0;
    int64_t batches = 1;
    bool batch_invariant = false;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the 0 that <=> compares with
    auto operator<=>(const Problem&) const = default;
};

struct Plan {
    Problem problem;
    const Tiling* tiling;  ///< lives for ever
    slab::Split split;
    Schedule schedule;        ///< its blocks are teams
    int64_t x_scale_bytes;    ///< x's block scales, tile by tile
    int64_t workspace_bytes;  ///< those, and then the partial sums
    double estimated_us;

    std::string name() const;
    std::string summary() const;
};

/// The plans worth considering, the fastest first.
std::vector<Plan> ranked_plans(const Problem& problem);

/// The plan of that name, or with an empty name the fastest.
Plan choose_plan(const Problem& problem, std::string_view config);

}  // namespace tilewright::detail::native
