#pragma once

#include "sm90/plan.hpp"

namespace tilewright::detail::sm90 {

/// The time of one call in a chain of such calls, with weights that are not in L2.
double estimate_us(const Problem& problem, const Plan& plan);

}  // namespace tilewright::detail::sm90
