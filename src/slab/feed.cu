// Launches the kernel that makes x an FP8 operand.
#include "gpu/launch.cuh"
#include "tilewright/kernels/slab/quantize_x.cuh"

namespace tilewright::detail::gpu {

using namespace slab;

namespace {

/// Pieces for each thread to keep in registers, or 0 if x needs passes. While an SM has little of
/// x, more threads shorten the wait. Fewer take less room for the same values, and all that an SM
/// gets may then fit beside a product.
int pieces_to_keep(const Feed& feed, bool product_leaves_room, int sm_count) {
    const int64_t depth = feed.codes.cols, sm_values = ceil_div(feed.x.rows, sm_count) * depth;
    if (feed.x.type == DType::e4m3 || feed.by_tile || feed.x.cols % Feed::piece != 0) return 0;
    if (sm_values <= 8192) return 2;
    if (sm_values <= 16384) return product_leaves_room ? 8 : 2;
    return depth <= 16384 ? 4 : depth <= 8 * Feed::piece * max_feed_threads ? 8 : 0;
}

template <DType type>
auto choose_kernel(int kept) {
    return kept == 2   ? feed_from_registers<type, 2>
           : kept == 4 ? feed_from_registers<type, 4>
           : kept == 8 ? feed_from_registers<type, 8>
                       : feed_in_passes<type>;
}

}  // namespace

void feed(const Feed& feed, bool product_leaves_room, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const int tokens = int(feed.x.rows), sm_count = facts(queue.device).sm_count;
    const int kept = pieces_to_keep(feed, product_leaves_room, sm_count);
    const auto kernel = feed.x.type == DType::bf16  ? choose_kernel<DType::bf16>(kept)
                        : feed.x.type == DType::f16 ? choose_kernel<DType::f16>(kept)
                                                    : feed_in_passes<DType::e4m3>;
    const int pieces = kept ? kept : tokens <= sm_count ? 2 : 4;
    const int64_t wanted = round_up(ceil_div(feed.codes.cols, Feed::piece * pieces), 32);
    // Larger blocks of the kernel with passes would not fit beside a product.
    const int threads = int(kept ? wanted : lesser<int64_t>(wanted, 512));
    // A GPU starts blocks too slowly for each of many short rows to have its own.
    const int rows = tokens > sm_count / 2 ? greater(1, 128 / threads) : 1;
    launch(reinterpret_cast<const void*>(kernel),
           {.blocks = ceil_div(tokens, rows), .threads = threads, .rows = rows}, {&feed}, queue);
}

}  // namespace tilewright::detail::gpu
