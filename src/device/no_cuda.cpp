// Stands in for the CUDA runtime in a build without GPU code.
#include "base/text.hpp"
#include "device/gpu.hpp"

namespace tilewright::detail::gpu {
namespace {

[[noreturn]] void no_gpu_code(Device device) {
    fail<Error::Kind::runtime>(
        "an argument is on ", device_name(device),
        ", but this build of tilewright has no GPU code: rebuild with nvcc on PATH and "
        "TILEWRIGHT_ARCHS set to the GPU's target (TILEWRIGHT_ARCHS=90a for an H100)");
}

}  // namespace

Allocator allocator{[](std::size_t, Device device) -> void* { no_gpu_code(device); },
                    [](void*, Device) noexcept {}};
int device_count() { return 0; }
Facts hardware(Device device) { no_gpu_code(device); }
Facts facts(Device device) { no_gpu_code(device); }
void run(const Job&, const Queue& queue) { no_gpu_code(queue.device); }
void copy(void*, const void*, std::size_t, const Queue& queue) { no_gpu_code(queue.device); }
TensorMap make_map(const Tensor&, Device device) { no_gpu_code(device); }
bool can_launch(const void*, int, Device device) { no_gpu_code(device); }
void launch(const void*, LaunchShape, std::initializer_list<const void*>, const Queue& queue) {
    no_gpu_code(queue.device);
}

}  // namespace tilewright::detail::gpu
