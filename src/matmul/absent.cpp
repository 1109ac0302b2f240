// Stands in for the kernels that a build leaves out. `gpu::facts` has refused the device by then.
#include "matmul/backends.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

#ifndef TILEWRIGHT_HAS_HOPPER
void launch_matmul(int, sm90_matmul::Params&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no Hopper kernels: set TILEWRIGHT_ARCHS=90a");
}
#endif

#ifndef TILEWRIGHT_HAS_WARPS
void launch_warp_matmul(const native::Plan&, const native::Params&, const sm80_matmul::Sources&,
                        const Queue&) {
    fail<Error::Kind::runtime>("this build has no mma.sync kernels: set TILEWRIGHT_ARCHS=80");
}
#endif

#ifndef TILEWRIGHT_HAS_JOBS
void run_matmul_job(const MatmulJob&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no GPU code: set TILEWRIGHT_ARCHS");
}
#endif

}  // namespace tilewright::detail::gpu
