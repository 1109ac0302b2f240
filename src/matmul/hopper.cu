// Hopper's `matmul` kernels, and their launch.
#include "gpu/launch.cuh"
#include "matmul/backends.hpp"
#include "tilewright/kernels/sm90/matmul.cuh"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {
namespace {

using namespace sm90_matmul;

template <SharedLayout box>
TensorMap map_of(const ConstMatrixView& stack) {
    return make_tensor_map<box>(stack.data, stack.rows, stack.cols, stack.row_stride);
}

template <int index>
void launch_tile(Params& params, const Queue& queue) {
    using K = Kernel<index>;
    // An MN-major box is square, so the K-major map of the transpose copies it.
    constexpr SharedLayout box = operand_tile(K::tile.bits(), Major::k, box_rows);
    params.a_map = map_of<box>(params.a.stack);
    params.b_map = map_of<box>(params.b.stack);
    if (params.out_stack.data) params.out_map = map_of<out_box>(params.out_stack);

    launch(reinterpret_cast<const void*>(matmul_kernel<K>),
           {params.schedule.blocks * params.team, K::tile.threads(), K::shared_bytes, params.team},
           {&params}, queue);
}

template <int... index>
void launch_one_of(int tile, Params& params, const Queue& queue, Indices<index...>) {
    constexpr void (*launchers[])(Params&, const Queue&) = {launch_tile<index>...};
    launchers[tile](params, queue);
}

}  // namespace

void launch_matmul(int tile, Params& params, const Queue& queue) {
    const DeviceScope scope(queue.device);
    launch_one_of(tile, params, queue, indices<tile_count>());
}

}  // namespace tilewright::detail::gpu
