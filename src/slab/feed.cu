// Launches the kernel that makes x an FP8 operand.
#include "gpu/launch.cuh"
#include "tilewright/kernels/slab/quantize_x.cuh"

namespace tilewright::detail::gpu {

using namespace slab;

void feed(const Feed& feed, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const auto kernel = feed.x.type == DType::bf16  ? feed_kernel<DType::bf16>
                        : feed.x.type == DType::f16 ? feed_kernel<DType::f16>
                                                    : feed_kernel<DType::e4m3>;
    // While SMs are to spare, more threads shorten the wait.
    const int tokens = int(feed.x.rows), sm_count = facts(queue.device).sm_count;
    const int pieces = tokens <= sm_count ? 1 : kept_pieces;
    const int threads = int(
        lesser<int64_t>(round_up(ceil_div(feed.codes.cols, 16 * pieces), 32), max_feed_threads));
    // A GPU starts blocks too slowly for each of many short rows to have its own.
    const int teams = tokens > 8 * sm_count ? greater(1, 128 / threads) : 1;
    launch(reinterpret_cast<const void*>(kernel), {ceil_div(tokens, teams), teams * threads},
           {&feed, &threads}, queue);
}

}  // namespace tilewright::detail::gpu
