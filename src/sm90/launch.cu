// Turns a plan into a launch.
#include "gpu/launch.cuh"
#include "sm90/kernels.cuh"
#include "tilewright/kernels/sm90/params.hpp"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

using namespace sm90;

namespace {

template <int bits, int... shape>
TensorMap x_map(int chosen, const ConstMatrixView& x, Indices<shape...>) {
    constexpr TensorMap (*makers[])(const void*, int64_t, int64_t, int64_t) = {
        make_tensor_map<shared_tile(SwizzleMode::bytes128, Major::k, bits,
                                    {tile_shapes[shape].tokens, 8 * Tile::row_bytes / bits})>...};
    // A lone row's stride means nothing, but TMA checks it.
    return makers[chosen](x.data, x.rows, x.cols,
                          x.rows == 1 ? round_up(x.cols, 16) : x.row_stride);
}

template <int... pairing>
const void* find_kernel(int chosen, int shape, Indices<pairing...>) {
    constexpr const void* (*finders[])(int) = {kernel_of<pairing>...};
    return finders[chosen](shape);
}

}  // namespace

void launch_sm90(const Plan& plan, const Launch& call, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const ConstMatrixView& x = call.x.values;
    const int shape = plan.config.shape;
    const Params params{
        product_of(call, plan.tile.pairing, plan.schedule), plan.shared, plan.stages,
        plan.tile.pairing.operand == DType::e4m3 ? x_map<8>(shape, x, indices<tile_count>())
                                                 : x_map<16>(shape, x, indices<tile_count>())};
    launch(call.custom_kernel ? call.custom_kernel
                              : find_kernel(plan.pairing, shape, indices<pairing_count>()),
           {plan.schedule.blocks, plan.tile.threads(), plan.shared.bytes, plan.schedule.cluster},
           {&params, call.custom_kernel ? call.custom_epilogue : &call.epilogue}, queue);
}

}  // namespace tilewright::detail::gpu
