// The check of quantized values, which also tells packing how wide they range.
#pragma once

#include <vector>

#include "jobs.hpp"

namespace tilewright::detail {

struct RowFacts {
    float global_scale;
    bool all_zero;
    int lowest, highest;  ///< scale bytes, of blocks that are not all zero; 0 for fp32 scales
};

/// Throws at the first code or scale that is not finite, or value that overflows fp32.
std::vector<RowFacts> survey(const ConstQuantizedView& q, const Queue& queue);

}  // namespace tilewright::detail
