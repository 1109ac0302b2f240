// Stands in for the mma.sync kernels in a build without them. Routing refuses such a call first.
#include "gpu/runtime.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

void launch_sm80(const sm80::Plan&, const slab::Launch&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no mma.sync kernels");
}

}  // namespace tilewright::detail::gpu
