// For a build without GPU code, in which `gpu::facts` throws.
#include "gpu/runtime.hpp"
#include "moe/backends.hpp"

namespace tilewright::detail::gpu {

void run(const mixture::Gather&, const Queue& queue) { facts(queue.device); }
void run(const mixture::GateHalves&, const Queue& queue) { facts(queue.device); }
void run(const mixture::Combine&, const Queue& queue) { facts(queue.device); }

}  // namespace tilewright::detail::gpu
