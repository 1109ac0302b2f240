// What each family of kernels provides.
#pragma once

#include "jobs.hpp"
#include "native/plan.hpp"
#include "tilewright/kernels/native/params.hpp"

namespace tilewright::detail {

// The kernels for that row of native::pairings, or none. If `grouped`, their shared memory has room
// for the table of max_experts. These are host code, in every build.
namespace sm100 {
std::vector<native::Tiling> tilings(int pairing, bool grouped);
}
namespace sm120 {
std::vector<native::Tiling> tilings(int pairing, bool grouped);
}
namespace sm80_matmul {
std::vector<native::Tiling> tilings(int kind);
}

// The queue's device is current, and the parameters are complete.
namespace gpu {
void launch_sm100(const native::Plan& plan, const native::Params& params, const Queue& queue);
void launch_sm120(const native::Plan& plan, const native::Params& params, const Queue& queue);
}  // namespace gpu

}  // namespace tilewright::detail
