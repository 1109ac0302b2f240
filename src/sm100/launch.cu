// The tcgen05 kernels, and their launch.
#include "gpu/launch.cuh"
#include "native/families.hpp"
#include "tilewright/kernels/sm100/gemm.cuh"

namespace tilewright::detail::gpu {

using namespace sm100;

namespace {

struct Entry {
    const void* kernel;
    uint32_t description;
    int delivered_bytes;
};

template <int pairing, int shape>
Entry make_entry() {
    constexpr Tile tile = make_tile(pairing, shape);
    constexpr uint32_t description = instruction_descriptor(checked(tile.atom()));
    constexpr int delivered_bytes = tile.delivered_bytes();
    return {reinterpret_cast<const void*>(gemm_kernel<Kernel<kernel_pairing(pairing), shape>>),
            description, delivered_bytes};
}

template <int... i>
Entry find_entry(int pairing, int shape, Indices<i...>) {
    static const Entry entries[] = {make_entry<i / shape_count, i % shape_count>()...};
    return entries[pairing * shape_count + shape];
}

}  // namespace

void launch_sm100(const native::Plan& plan, const native::Params& params, const Queue& queue) {
    const native::Tiling& tiling = *plan.tiling;
    const Entry entry =
        find_entry(plan.problem.pairing, tiling.id, indices<native::pairing_count * shape_count>());

    // Shares of K belong to certain blocks, and only the GPU knows how many tiles experts have.
    native::Params p = params;
    Schedule& schedule = p.schedule;
    const bool steals =
        schedule.tiles() > schedule.blocks && schedule.sharers == 0 && p.experts.count == 0;
    if (steals) schedule.blocks = schedule.tiles();

    const Settings settings{entry.description, entry.delivered_bytes, tiling.stages, steals};
    launch(entry.kernel,
           {schedule.blocks * tiling.team, block_threads, tiling.shared_bytes, tiling.team},
           {&p, &settings}, queue);
}

}  // namespace tilewright::detail::gpu
