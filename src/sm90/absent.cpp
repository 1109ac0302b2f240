// Stands in for Hopper's kernels in a build without sm_90a. Packing refuses such a GPU first.
#include "gpu/runtime.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {
namespace {

[[noreturn]] void no_kernels() {
    fail<Error::Kind::runtime>("w was packed for sm_90a: rebuild with TILEWRIGHT_ARCHS=90a");
}

}  // namespace

void launch_sm90(const sm90::Plan&, const sm90::Launch&, const Queue&) { no_kernels(); }

}  // namespace tilewright::detail::gpu
