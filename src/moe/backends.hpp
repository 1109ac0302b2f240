// Runs the steps around a mixture's products. None takes an empty result.
#pragma once

#include "jobs.hpp"
#include "tilewright/kernels/moe.hpp"

namespace tilewright::detail::cpu {
void run(const mixture::Gather& gather, int threads);
void run(const mixture::GateHalves& gate, int threads);
void run(const mixture::Combine& combine, int threads);
}  // namespace tilewright::detail::cpu

namespace tilewright::detail::gpu {
void run(const mixture::Gather& gather, const Queue& queue);
void run(const mixture::GateHalves& gate, const Queue& queue);
void run(const mixture::Combine& combine, const Queue& queue);
}  // namespace tilewright::detail::gpu
