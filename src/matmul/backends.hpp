// The back ends of `matmul`.
#pragma once

#include <variant>

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "scratch.hpp"
#include "tilewright/kernels/matmul_tiles.hpp"
#include "tilewright/kernels/native/params.hpp"
#include "tilewright/kernels/sm80_matmul/tiles.hpp"

namespace tilewright::detail {

// These take products with no extent of 0, and scales in rows.
void matmul_on_cpu(const Product& product, Scratch& scratch, int threads);
void matmul_on_hopper(const Product& product, Scratch& scratch, const Queue& queue, int sm_count);
void matmul_on_warps(const Product& product, Scratch& scratch, const Queue& queue,
                     gpu::Facts facts);

/// Which operands have their scales in 128x4 order.
struct TiledScales {
    bool a, b;
};

/// With the sm_100 or sm_120 kernels, on the operands as they are. False if none takes them.
bool matmul_natively(const Product& product, TiledScales tiled, Scratch& scratch,
                     const Queue& queue, gpu::Facts facts);
/// The same on operands that are first widened to 16 bits.
bool matmul_widened(const Product& product, Scratch& scratch, const Queue& queue, gpu::Facts facts);

native::Output native_output(const MatmulOutput& output);

namespace gpu {

using MatmulJob = std::variant<PlainMatmul, UntileScales, WidenOperand>;
void run_matmul_job(const MatmulJob& job, const Queue& queue);

/// Fills in the tensor maps.
void launch_matmul(int tile, sm90_matmul::Params& params, const Queue& queue);
void launch_warp_matmul(const native::Plan& plan, const native::Params& params,
                        const sm80_matmul::Sources& sources, const Queue& queue);

}  // namespace gpu

template <class Work>
void run_job(const Work& work, const Scratch& scratch, const Queue& queue) {
    if (scratch.is_counting()) return;
    if (queue.device.is_gpu()) return gpu::run_matmul_job(work, queue);
    for (int64_t item = 0, count = work.count(); item < count; ++item) work(item);
}

}  // namespace tilewright::detail
