// The back ends of `matmul`.
#pragma once

#include <optional>
#include <variant>

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "scratch.hpp"
#include "tilewright/gemm/matmul.hpp"
#include "tilewright/kernels/matmul_tiles.hpp"
#include "tilewright/kernels/native/params.hpp"
#include "tilewright/kernels/sm80_matmul/tiles.hpp"

namespace tilewright::detail {

/// What a back end chose, for `explain_matmul`.
struct MatmulPath {
    struct HopperPlan {
        sm90_matmul::Tile tile;
        Schedule schedule;
        int team;
    };
    /// Empty where no tensor cores work.
    std::variant<std::monostate, HopperPlan, native::Plan> plan = {};
    /// The type in which operands are first written to the workspace, and which of them are.
    DType copy_type = DType::bf16;
    bool copies_a = false, copies_b = false;
};

/// Chooses the back end, and runs it unless `scratch` only counts.
MatmulPath multiply(Product product, const MatmulOptions& options, Scratch& scratch,
                    const Queue& queue, gpu::Facts facts);

// The back ends take products with no extent of 0, and scales in rows.
void matmul_on_cpu(const Product& product, Scratch& scratch, int threads);
MatmulPath matmul_on_hopper(const Product& product, Scratch& scratch, const Queue& queue,
                            int sm_count);
MatmulPath matmul_on_warps(const Product& product, Scratch& scratch, const Queue& queue,
                           gpu::Facts facts);

/// Which operands have their scales in 128x4 order.
struct TiledScales {
    bool a, b;
};

/// With the sm_100 or sm_120 kernels, on the operands as they are. Empty if none takes them.
std::optional<MatmulPath> matmul_natively(const Product& product, TiledScales tiled,
                                          Scratch& scratch, const Queue& queue, gpu::Facts facts);
/// The same on operands that are first widened to 16 bits.
std::optional<MatmulPath> matmul_widened(const Product& product, Scratch& scratch,
                                         const Queue& queue, gpu::Facts facts);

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
