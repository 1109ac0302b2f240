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
    // A larger block would not fit beside the two products around it.
    constexpr int most_threads = max_feed_threads / 2;
    // While SMs are to spare, more threads shorten the wait.
    const int pieces = feed.x.rows <= facts(queue.device).sm_count ? 1 : kept_pieces;
    const int threads =
        int(lesser<int64_t>(round_up(ceil_div(feed.codes.cols, 16 * pieces), 32), most_threads));
    launch(reinterpret_cast<const void*>(kernel), {int(feed.x.rows), threads}, {&feed}, queue);
}

}  // namespace tilewright::detail::gpu
