// What the two families that decode slabs share.
#pragma once

#include "families/families.hpp"
#include "tilewright/kernels/dequant/params.hpp"

namespace tilewright::detail::dequant {

/// Whether the config is for the mma.sync family to accept or refuse.
bool asks_for_mma_sync(const Gemm& gemm);

/// -1 unless the weights are packed in slabs.
int types_for(const Gemm& gemm, bool fast);

/// Stages x, which comes back in `x`. See x_in_fp8 for `job`.
DequantParams make_params(const Gemm& gemm, const Plan& plan, QuantizeRows& job, ConstMatrixView& x,
                          Steps& steps);

std::string notes(const Gemm& gemm, const Plan& plan);

/// Routing is unknown to a planner, so it is taken to be random: some experts get no token.
double active_experts(const Problem& problem);

/// The bytes of one layer's packed weights.
double weight_bytes(const Problem& problem, Order order);

/// The largest of several limits, rounded off, since they never overlap perfectly.
double soft_max(double a, double b, double c = 0);

}  // namespace tilewright::detail::dequant
