// Chooses how Hopper's kernel runs a problem. Needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "slab/problem.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

inline constexpr Target hopper{90, Suffix::a};

/// How blocks are put on the SMs.
enum class Seating {
    alone,
    twos,    ///< two on each SM
    half,    ///< one on each, and no SM without: the next call's blocks load in the other halves
    paired,  ///< alone, in clusters of two that share x
};

/// After a kernel that frees SMs unevenly, the GPU would put two blocks of one `half` launch on an
/// SM. So every other such launch claims this much shared memory, of which two do not fit.
inline constexpr int wide_half_bytes = 114 * 1024;

/// A way to run any problem.
struct Config {
    int shape;
    Seating seating;
    Split split;
    int cluster;

    int resident() const { return seating == Seating::twos ? 2 : 1; }
    /// The blocks that an SM has room for.
    int seats() const { return seating == Seating::twos || seating == Seating::half ? 2 : 1; }
    /// The blocks that the schedule counts as one.
    int members() const { return seating == Seating::paired ? 2 : 1; }
    std::string name() const;
};

struct Plan {
    Config config;
    int pairing;
    Tile tile;
    Schedule schedule;
    int blocks;  ///< to launch
    int stages, in_flight;
    SharedMap shared;
    int64_t workspace_bytes;
    double estimated_us;

    std::string summary() const;
};

/// The distinct plans worth considering, the fastest first.
std::vector<Plan> ranked_plans(const Problem& problem);

/// The plan of that config, or with an empty name the fastest.
Plan choose_plan(const Problem& problem, std::string_view config);

}  // namespace tilewright::detail::sm90
