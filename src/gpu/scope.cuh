#pragma once

#include <cuda_runtime.h>

#include "gpu/runtime.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {

inline constexpr int max_devices = 64;

inline void check(cudaError_t status, const char* doing) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // it is reported here, and not again by the caller's next call
    fail<Error::Kind::runtime>("CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

/// Makes a device current for a while. That also gives a new thread the context that the driver's
/// own functions need.
class DeviceScope {
public:
    explicit DeviceScope(Device device) : device_(device.gpu) {
        facts(device);
        check(cudaGetDevice(&previous_), "finding the current device");
        check(cudaSetDevice(device_), "choosing the device");
    }
    DeviceScope(const DeviceScope&) = delete;
    ~DeviceScope() {
        if (previous_ != device_) cudaSetDevice(previous_);
    }

private:
    int device_, previous_ = 0;
};

}  // namespace tilewright::detail::gpu
