// The check of quantized values, which also tells packing how wide they range.
#pragma once

#include <vector>

#include "jobs.hpp"

namespace tilewright::detail {

struct RowFacts {
    float global_scale;
    std::vector<uint8_t> scale_bytes;  ///< see Survey::UsedScales; ascending
};

/// Throws at the first code or scale that is not finite, or value that overflows fp32.
std::vector<RowFacts> survey(const ConstQuantizedView& q, const Queue& queue);

}  // namespace tilewright::detail
