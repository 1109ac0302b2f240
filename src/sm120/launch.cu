// sm_120's kernels, and their launch.
#include "gpu/launch.cuh"
#include "native/families.hpp"
#include "tilewright/kernels/sm120/gemm.cuh"

namespace tilewright::detail::gpu {
namespace {

using namespace sm120;

template <int pairing, int shape>
const void* kernel() {
    if constexpr (make_tile(pairing, shape).exists()) {
        return reinterpret_cast<const void*>(block_scaled_kernel<Kernel<pairing, shape>>);
    } else {
        return nullptr;
    }
}

template <int... index>
const void* find_kernel(int pairing, int shape, Indices<index...>) {
    static const void* const all[] = {kernel<index / tile_count, index % tile_count>()...};
    return all[pairing * tile_count + shape];
}

}  // namespace

void launch_sm120(const native::Plan& plan, const native::Params& params, const Queue& queue) {
    const int pairing = plan.problem.pairing;
    const native::Tiling& tiling = *plan.tiling;
    launch(find_kernel(pairing, tiling.id, indices<native::pairing_count * tile_count>()),
           {plan.schedule.blocks, make_tile(pairing, tiling.id).threads(), tiling.shared_bytes},
           {&params, &tiling.stages}, queue);
}

}  // namespace tilewright::detail::gpu
