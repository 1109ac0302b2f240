// Which back end serves a call. `linear`, `workspace_bytes` and `explain` all ask here.
#pragma once

#include "gpu/runtime.hpp"

namespace tilewright::detail {

enum class Route {
    cpu,
    sm90,
    plain,  ///< any GPU and any weights, without tensor cores
};

inline constexpr char plain_config[] = "plain";

struct Call {
    Route route;
    sm90::Problem problem;
    Target target;
    /// For a copy of x that TMA can read, at the start of the workspace.
    std::size_t realigned_bytes;

    bool is_empty() const { return problem.m == 0 || problem.n == 0 || problem.k == 0; }
};

/// Checks the arguments that decide it.
Call route(const ConstMatrixView& x, const PackedView& w, const LinearOptions& options);

void check_activations(const ConstMatrixView& x);
void check_plain_config(std::string_view config);

}  // namespace tilewright::detail
