// The fences between a kernel's edit of a tensor map and a copy through it.
#pragma once

#include "isa/decoder.hpp"

namespace tilewright::sim {

/// The rest of fence.proxy.tensormap::generic.
void decode_tensor_map_fence(Decoder& decoder);

/// Reports a copy through a map in global memory whose edits are not released and acquired.
void check_tensor_map_fences(Warp& warp, int lane, const Place& place);

}  // namespace tilewright::sim
