// The arguments of cuTensorMapEncodeTiled, and the checks that the driver makes of them.
#pragma once

#include "machine/gpu.hpp"

namespace tilewright::sim {

struct MapRequest {
    const void* address;
    unsigned type, rank, swizzle_mode, fill;
    const uint64_t *extents, *strides;
    const uint32_t *box, *element_strides;

    /// Writes the map's 128 bytes, or refuses.
    void encode(const Gpu& gpu, void* result) const;
};

/// Throws a Failure that names the rule.
[[noreturn]] void refuse_map(const char* rule);

}  // namespace tilewright::sim
