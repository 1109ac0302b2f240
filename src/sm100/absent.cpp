// Stands in for launch.cu in builds with no target that has tcgen05.
#include "native/families.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

void launch_sm100(const native::Plan&, const native::Params&, const Queue&) {
    fail<Error::Kind::runtime>(
        "this build has no tcgen05 kernels: add 100f or 110f to TILEWRIGHT_ARCHS");
}

}  // namespace tilewright::detail::gpu
