// Chooses how Hopper's kernel runs a problem. Needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "slab/problem.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

inline constexpr Target hopper{90, Suffix::a};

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
