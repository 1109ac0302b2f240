// Stands in for sm_120's kernels in a build without them. Nothing is routed here.
#include "native/families.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

void launch_sm120(const native::Plan&, const native::Params&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no sm_120 kernels: set TILEWRIGHT_ARCHS=120f");
}

}  // namespace tilewright::detail::gpu
