// Where launches overlap, a call's blocks take whichever places the one before it leaves. They
// would then crowd onto some SMs, so a launch asks for shared memory that keeps the others out.
#pragma once

#include "planning.hpp"
#include "sm80/plan.hpp"

namespace tilewright::detail::sm80 {

/// Whether every SM has room for the next call's blocks beside its own. They then spread evenly,
/// and start to load early.
inline bool leaves_half(const Plan& plan, Target target, int sm_count) {
    const int seats = 2 * plan.config.resident;
    return target.has(Feature::griddepcontrol) && seats <= plan.tile.sm_blocks &&
           plan.schedule.blocks == plan.config.resident * sm_count &&
           seats * (plan.shared_bytes + reserved_shared_bytes) <=
               target.chip().shared_bytes_per_sm();
}

inline int claimed_shared_bytes(const Plan& plan, Target target, int sm_count) {
    if (!target.has(Feature::griddepcontrol)) return plan.shared_bytes;
    const int seats = plan.config.resident * (leaves_half(plan, target, sm_count) ? 2 : 1);
    // With the system's bytes, one block more does not fit.
    return std::max(plan.shared_bytes, target.chip().shared_bytes_per_sm() / (seats + 1));
}

}  // namespace tilewright::detail::sm80
