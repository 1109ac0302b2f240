// The one planner. It needs no GPU.
#pragma once

#include "gemm/family.hpp"

namespace tilewright::detail {

/// For the first family that serves the product.
Problem problem_of(const Gemm& gemm);

/// The distinct plans worth considering, the fastest first.
std::vector<Plan> ranked_plans(const Problem& problem);
std::string config_of(const Plan& plan);

/// The plan that the product's config names, or without one the fastest. Empty if it names none.
std::optional<Plan> find_plan(const Gemm& gemm);
/// The same, but it says why there is none.
Plan choose_plan(const Gemm& gemm);

/// The whole product, by that plan or by the chosen one.
void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps);
void add_steps(const Gemm& gemm, Steps& steps);

}  // namespace tilewright::detail
