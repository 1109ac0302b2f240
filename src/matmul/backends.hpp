// The back ends of `matmul`.
#pragma once

#include <variant>

#include "jobs.hpp"
#include "scratch.hpp"
#include "tilewright/kernels/matmul_tiles.hpp"

namespace tilewright::detail {

// These two take products with no extent of 0.
void matmul_on_cpu(const Product& product, Scratch& scratch, int threads);
void matmul_on_hopper(const Product& product, Scratch& scratch, const Queue& queue, int sm_count);

namespace gpu {

using MatmulJob = std::variant<PlainMatmul, UntileScales, WidenOperand>;
void run_matmul_job(const MatmulJob& job, const Queue& queue);

/// Fills in the tensor maps.
void launch_matmul(int tile, sm90_matmul::Params& params, const Queue& queue);

}  // namespace gpu
}  // namespace tilewright::detail
