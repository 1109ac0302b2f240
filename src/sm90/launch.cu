// Turns a plan into a launch.
#include "gpu/launch.cuh"
#include "sm90/kernels.cuh"
#include "tilewright/kernels/sm90/params.hpp"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

using namespace sm90;

namespace {

template <int bits, int members, int... shape>
TensorMap x_map(int chosen, const ConstMatrixView& x, Indices<shape...>) {
    constexpr TensorMap (*makers[])(const void*, int64_t, int64_t, int64_t) = {
        make_tensor_map<shared_tile(
            SwizzleMode::bytes128, Major::k, bits,
            {round_up(tile_shapes[shape].tokens / members, 8), 8 * Tile::row_bytes / bits})>...};
    // A lone row's stride means nothing, but TMA checks it.
    return makers[chosen](x.data, x.rows, x.cols,
                          x.rows == 1 ? round_up(x.cols, 16) : x.row_stride);
}

/// Each block of a pair loads half a box.
template <int bits>
TensorMap x_map(const Config& config, const ConstMatrixView& x) {
    return config.members() > 1 ? x_map<bits, 2>(config.shape, x, indices<tile_count>())
                                : x_map<bits, 1>(config.shape, x, indices<tile_count>());
}

template <int... part>
const void* find_kernel(int pairing, int shape, Indices<part...>) {
    constexpr const void* (*finders[])(int, int) = {kernel_of<part>...};
    return finders[part_of(pairing)](pairing, shape);
}

/// See `wide_half_bytes`. Only speed depends on this, so a thread remembers just its last launch.
int claimed_shared_bytes(const Plan& plan, const Queue& queue) {
    thread_local std::optional<Stream> last_was_wide[max_devices];
    std::optional<Stream>& wide_on = last_was_wide[queue.device.gpu];
    const bool is_wide = plan.config.seating == Seating::half && wide_on != queue.stream;
    wide_on = is_wide ? std::optional(queue.stream) : std::nullopt;
    return is_wide ? wide_half_bytes : plan.shared.bytes;
}

}  // namespace

void launch_sm90(const Plan& plan, const Launch& call, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const ConstMatrixView& x = call.x.values;
    const Config& config = plan.config;
    const Tile& tile = plan.tile;
    const Params params{
        product_of(call, tile.pairing, plan.schedule, tile.upright() ? 4 : 2),
        plan.shared,
        plan.stages,
        plan.in_flight,
        config.members() > 1,
        int(plan.workspace_bytes / config.members()),
        call.x.settled,
        tile.pairing.operand == DType::e4m3 ? x_map<8>(config, x) : x_map<16>(config, x)};
    launch(call.custom_kernel ? call.custom_kernel
                              : find_kernel(plan.pairing, config.shape, indices<part_count>()),
           {plan.blocks, tile.threads(), claimed_shared_bytes(plan, queue),
            std::max(plan.schedule.cluster, config.members()), 1, tile.sm_blocks() > 1},
           {&params, call.custom_kernel ? call.custom_epilogue : &call.epilogue}, queue);
}

}  // namespace tilewright::detail::gpu
