// Turns a plan into a launch.
#include "gpu/launch.cuh"
#include "sm80/kernels.cuh"
#include "sm80/seats.hpp"

namespace tilewright::detail::gpu {

using namespace sm80;

namespace {

template <int part>
const void* find_in(int pairing, int shape) {
    // Without such kernels, no GPU that this build serves is given weights for them.
    if constexpr (part == 0 && !TILEWRIGHT_SM80_HAS_FP8) {
        return nullptr;
    } else {
        return kernel_of<part>(pairing, shape);
    }
}

template <int... part>
const void* find_kernel(int pairing, int shape, Indices<part...>) {
    constexpr const void* (*finders[])(int, int) = {find_in<part>...};
    return finders[part_of(pairing)](pairing, shape);
}

}  // namespace

void launch_sm80(const Plan& plan, const Launch& call, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const ConstMatrixView& x = call.x.values;
    const int bytes = info(x.type).bits / 8;
    const bool by_tile = call.x.scales.chunk_stride > 0;
    Launch by_token = call;
    if (by_tile) by_token.x.scales.data = nullptr;
    const Params params{product_of(by_token, plan.tile.pairing, plan.schedule),
                        static_cast<const uint8_t*>(x.data), x.rows == 1 ? 0 : x.row_stride * bytes,
                        int(x.cols) / call.x.terms.count * bytes,
                        by_tile ? call.x.scales.data : nullptr};
    const Facts gpu = facts(queue.device);
    launch(find_kernel(plan.pairing, plan.config.shape, indices<part_count>()),
           {plan.schedule.blocks, plan.tile.threads(),
            claimed_shared_bytes(plan, gpu.target, gpu.sm_count)},
           {&params, &call.epilogue}, queue);
}

}  // namespace tilewright::detail::gpu
