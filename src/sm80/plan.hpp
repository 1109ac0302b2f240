// Chooses how the mma.sync kernel runs a problem. Needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "slab/problem.hpp"
#include "tilewright/kernels/sm80/tiles.hpp"

namespace tilewright::detail::sm80 {

/// The config that leaves the choice to this planner, where another family would run.
inline constexpr char family_config[] = "mma_sync";

/// Whether a config is this family's to accept or refuse.
bool claims(std::string_view config);

/// A way to run any problem.
struct Config {
    int shape;
    int resident;  ///< blocks on each SM
    Split split;

    std::string name() const;
};

struct Plan {
    Config config;
    int pairing;
    Tile tile;
    Schedule schedule;
    int shared_bytes;
    int64_t workspace_bytes;
    double estimated_us;

    std::string summary() const;
};

/// The distinct plans worth considering, the fastest first.
std::vector<Plan> ranked_plans(const Problem& problem, Target target);

/// The plan of that config, or with an empty name or the family's the fastest.
Plan choose_plan(const Problem& problem, Target target, std::string_view config);

/// The time of one call in a chain of such calls, with weights that are not in L2.
double estimate_us(const Problem& problem, Target target, const Plan& plan);

}  // namespace tilewright::detail::sm80
