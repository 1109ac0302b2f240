// The `matmul` kernels that need only cp.async and mma.sync, and their launch.
#include "gpu/launch.cuh"
#include "matmul/backends.hpp"
#include "tilewright/kernels/sm80_matmul/gemm.cuh"

namespace tilewright::detail::gpu {
namespace {

using namespace sm80_matmul;

template <int... index>
const void* find_kernel(int tile, Indices<index...>) {
    const void* const all[] = {reinterpret_cast<const void*>(warp_gemm_kernel<Kernel<index>>)...};
    return all[tile];
}

}  // namespace

void launch_warp_matmul(const native::Plan& plan, const native::Params& params,
                        const Sources& sources, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const native::Tiling& tiling = *plan.tiling;
    launch(find_kernel(tiling.id, indices<tile_count>()),
           {plan.schedule.blocks, tiles[tiling.id].threads(), tiling.shared_bytes},
           {&params, &sources}, queue);
}

}  // namespace tilewright::detail::gpu
