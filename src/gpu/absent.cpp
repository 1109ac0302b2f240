// Stands in for the CUDA runtime in a build without GPU code.
#include "gpu/quantize.hpp"
#include "gpu/runtime.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {
namespace {

[[noreturn]] void no_gpu_code(Device device) {
    fail<Error::Kind::runtime>(
        "an argument is on ", device_name(device),
        ", but this build of tilewright has no GPU code: rebuild with nvcc on PATH and "
        "TILEWRIGHT_ARCHS set to the GPU's target (TILEWRIGHT_ARCHS=90a for an H100)");
}

}  // namespace

int device_count() { return 0; }
Facts hardware(Device device) { no_gpu_code(device); }
Facts facts(Device device) { no_gpu_code(device); }
void* allocate(std::size_t, Device device) { no_gpu_code(device); }
void release(void*, Device) noexcept {}
void run(const Job&, const Queue& queue) { no_gpu_code(queue.device); }
void clear(void*, std::size_t, const Queue& queue) { no_gpu_code(queue.device); }
void copy(void*, const void*, std::size_t, const Queue& queue) { no_gpu_code(queue.device); }
void finish(const Queue& queue) { no_gpu_code(queue.device); }
void feed(const slab::Feed&, bool, const Queue& queue) { no_gpu_code(queue.device); }
void quantize_dense(const Quantize&, const Queue& queue) { no_gpu_code(queue.device); }
void find_largest_dense(const ConstMatrixView&, const SharedScale&, uint32_t*, const Queue& queue) {
    no_gpu_code(queue.device);
}

}  // namespace tilewright::detail::gpu
