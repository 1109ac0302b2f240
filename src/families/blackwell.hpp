// What the sm_100 and sm_120 families share: both read codes and scales as they are stored.
#pragma once

#include "families/families.hpp"
#include "tilewright/kernels/operands/source.hpp"

namespace tilewright::detail::blackwell {

/// The product's row in `format_pairs`, or -1.
int pair_of(const Gemm& gemm);

/// Stages both operands, and launches. `own` has the arguments that only a family knows.
void add_steps(const Gemm& gemm, const Plan& plan, const BlackwellParams& own, Steps& steps);

std::string notes(const Gemm& gemm, const Plan& plan);

}  // namespace tilewright::detail::blackwell
