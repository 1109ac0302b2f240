// Stands in for the kernels that a build leaves out. `gpu::facts` has refused the device by then.
#include "matmul/backends.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

void launch_matmul(int, sm90_matmul::Params&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no Hopper kernels: set TILEWRIGHT_ARCHS=90a");
}

#ifndef TILEWRIGHT_HAS_GPU_JOBS
void run_matmul_job(const MatmulJob&, const Queue&) {
    fail<Error::Kind::runtime>("this build has no GPU code: set TILEWRIGHT_ARCHS");
}
#endif

}  // namespace tilewright::detail::gpu
