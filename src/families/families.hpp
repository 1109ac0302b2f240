// The table of families. The first that serves a product runs it.
#pragma once

#include "gemm/family.hpp"
#include "gemm/operands.hpp"
#include "tilewright/kernels/dequant/params.hpp"
#include "tilewright/kernels/operands/source.hpp"

namespace tilewright::detail {

// clang-format off
namespace cpu { extern const Family family; }
namespace exact { extern const Family family; }
namespace sm100 { extern const Family family; }
namespace sm120 { extern const Family family; }
namespace sm90 { extern const Family family; }
namespace sm90_gemm { extern const Family family; }
namespace sm80 { extern const Family family; }
namespace sm80_gemm { extern const Family family; }
// clang-format on

inline constexpr const Family* families[] = {&cpu::family,   &exact::family,    &sm100::family,
                                             &sm120::family, &sm90::family,     &sm90_gemm::family,
                                             &sm80::family,  &sm80_gemm::family};

/// The instance for a row of a family's operand types and a row of its tiles, if that file of
/// kernels.cu.in has it.
template <int part>
const void* kernel_in_part(std::string_view family, int types, int shape);

/// What the sm_100 and sm_120 families share: both read codes and scales as they are stored.
namespace blackwell {

/// The product's row in `format_pairs`, or -1.
int pair_of(const Gemm& gemm);

/// Stages both operands, and launches with `params`, of which it fills all but sm_100's own.
void add_steps(const Gemm& gemm, const Plan& plan, BlackwellParams params, Steps& steps);
inline void add_steps(const Gemm& g, const Plan& plan, Steps& s) { add_steps(g, plan, {}, s); }

std::string notes(const Gemm& gemm, const Plan& plan);

}  // namespace blackwell

/// What the two families that decode slabs share.
namespace dequant {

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

}  // namespace dequant

}  // namespace tilewright::detail
