// What the sm_100 and sm_120 families share: both read codes and scales as they are stored.
#pragma once

#include "families/families.hpp"
#include "tilewright/kernels/operands/source.hpp"

namespace tilewright::detail::blackwell {

/// The product's row in `format_pairs`, or -1.
int pair_of(const Gemm& gemm);

/// Stages both operands, and launches with `params`, of which it fills all but sm_100's own.
void add_steps(const Gemm& gemm, const Plan& plan, BlackwellParams params, Steps& steps);
inline void add_steps(const Gemm& g, const Plan& plan, Steps& s) { add_steps(g, plan, {}, s); }

std::string notes(const Gemm& gemm, const Plan& plan);

}  // namespace tilewright::detail::blackwell
