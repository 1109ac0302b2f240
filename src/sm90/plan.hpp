// Chooses how Hopper's kernel runs a problem. Needs no GPU.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/kernels/schedule.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

inline constexpr Target hopper{90, Suffix::a};

/// No extent is 0.
struct Problem {
    int64_t m, n, k;
    int pairing;
    int sm_count;
    int experts = 0;
    bool custom = false;  ///< for a user's epilogue: only the common tiles, and no workspace
    bool batch_invariant = false;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the 0 that <=> compares with
    auto operator<=>(const Problem&) const = default;
};

/// What becomes of tiles that do not fill a wave of blocks.
enum class Split {
    whole,    ///< nothing: blocks idle
    even,     ///< each is cut along K into the same number of parts
    stream,   ///< all blocks take equal runs of them
    cluster,  ///< every tile has a cluster of its own
};

/// A way to run any problem.
struct Config {
    int shape;
    int resident;  ///< blocks on each SM
    Split split;
    int cluster;

    std::string name() const;
};

struct Plan {
    Config config;
    int pairing;
    Tile tile;
    Schedule schedule;
    int stages;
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
