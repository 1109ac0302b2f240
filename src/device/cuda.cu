// Devices and memory.
#include <algorithm>
#include <vector>

#include "device/scope.cuh"
#include "tilewright/target/parse.hpp"

namespace tilewright::detail::gpu {
namespace {

/// Empty if there is none.
Target best_code(Target device) {
    Target best;
    for (const Target built : parse_targets(TILEWRIGHT_BUILT_TARGETS)) {
        // Plain sm_90 would load on a Hopper GPU, but without its kernel.
        if (!built.runs_on(device) || built.has(Feature::wgmma) != device.has(Feature::wgmma))
            continue;
        if (std::pair(built.suffix, built.sm) > std::pair(best.suffix, best.sm)) best = built;
    }
    return known_kin(best) == Target{} ? best : known_kin(best);
}

struct Machine {
    std::vector<Facts> devices;
    cudaError_t start_status;
};

const Machine& machine() {
    static const auto all = [] {
        int count = 0;
        const cudaError_t status = cudaGetDeviceCount(&count);
        if (status != cudaSuccess) {
            cudaGetLastError();
            count = 0;
        }
        std::vector<Facts> found;
        for (int gpu = 0; gpu < std::min(count, max_devices); ++gpu) {
            const auto ask = [&](cudaDeviceAttr attribute) {
                int value = 0;
                check(cudaDeviceGetAttribute(&value, attribute, gpu), "asking about the device");
                return value;
            };
            const Target own = Target::of_device(ask(cudaDevAttrComputeCapabilityMajor),
                                                 ask(cudaDevAttrComputeCapabilityMinor));
            constexpr int described_bytes = 255 * 1024;  // as far as a matrix descriptor reaches
            found.push_back(
                {own, ask(cudaDevAttrMultiProcessorCount), best_code(own), true,
                 std::min(ask(cudaDevAttrMaxSharedMemoryPerBlockOptin), described_bytes)});
        }
        return Machine{found, status};
    }();
    return all;
}

void* allocate(std::size_t bytes, Device device) {
    const DeviceScope scope(device);
    void* data = nullptr;
    check(cudaMalloc(&data, bytes), "allocating memory");
    return data;
}

void release(void* data, Device device) noexcept {
    try {
        const DeviceScope scope(device);  // or cudaFree creates a context on GPU 0
        cudaFree(data);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down, and freed it
    }
}

}  // namespace

Allocator allocator{allocate, release};

int device_count() { return int(machine().devices.size()); }

Facts hardware(Device device) {
    if (const cudaError_t status = machine().start_status;
        status != cudaSuccess && status != cudaErrorNoDevice) {
        fail<Error::Kind::runtime>("an argument is on ", device_name(device),
                                   ", but CUDA did not start: ", cudaGetErrorString(status),
                                   ". This build of tilewright needs a working driver for CUDA ",
                                   CUDART_VERSION / 1000);
    }
    if (device.gpu >= device_count()) {
        fail("an argument is on ", device_name(device), ", but CUDA finds ", device_count(),
             " GPUs");
    }
    return machine().devices[device.gpu];
}

Facts facts(Device device) {
    const Facts found = hardware(device);
    if (found.code == Target{}) {
        const std::string target = to_string(found.target);
        fail<Error::Kind::runtime>(device_name(device), " needs kernels for ", target,
                                   ", but this build of tilewright has " TILEWRIGHT_BUILT_TARGETS
                                   ": rebuild with TILEWRIGHT_ARCHS=",
                                   target);
    }
    return found;
}

void copy(void* to, const void* from, std::size_t bytes, const Queue& queue) {
    const DeviceScope scope(queue.device);
    if (bytes > 0)
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue.stream), "copying memory");
    check(cudaStreamSynchronize(queue.stream), "waiting for the stream");
}

}  // namespace tilewright::detail::gpu
