#pragma once

#include <cuda_runtime.h>

#include <atomic>

#include "base/text.hpp"
#include "device/gpu.hpp"
#include "tilewright/pipeline/driver.hpp"

namespace tilewright::detail::gpu {

inline void check(cudaError_t status, const char* doing) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // it is reported here, and not again by the caller's next call
    fail<Error::Kind::runtime>("CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

inline void check(CUresult status, const char* doing) {
    if (status == CUDA_SUCCESS) return;
    const char* text = nullptr;
    TILEWRIGHT_DRIVER(cuGetErrorString)(status, &text);
    fail<Error::Kind::runtime>("CUDA failed while ", doing, ": ", text ? text : "unknown error");
}

/// A number for the current context that no other context of the process ever has.
inline unsigned long long context_id() {
    unsigned long long id = 0;
    check(TILEWRIGHT_DRIVER(cuCtxGetId)(nullptr, &id), "finding the current context");
    return id;
}

/// Gives the thread a context on a device for a while. If its current one is there, a green context
/// for example, that stays. cudaSetDevice would replace it, and on the way back would create a
/// context on a GPU that the program may never use.
class DeviceScope {
public:
    explicit DeviceScope(Device device) {
        facts(device);
        CUdevice wanted = 0, current = 0;
        check(TILEWRIGHT_DRIVER(cuDeviceGet)(&wanted, device.gpu), "finding the device");
        unsigned long long id = 0;  // a context that cudaDeviceReset has ended has none
        if (TILEWRIGHT_DRIVER(cuCtxGetId)(nullptr, &id) == CUDA_SUCCESS &&
            TILEWRIGHT_DRIVER(cuCtxGetDevice)(&current) == CUDA_SUCCESS && current == wanted) {
            return;
        }
        const auto pop = TILEWRIGHT_DRIVER(cuCtxPopCurrent);
        check(TILEWRIGHT_DRIVER(cuCtxPushCurrent)(primary_context(device.gpu, wanted)),
              "choosing the device");
        pop_ = pop;
    }
    DeviceScope(const DeviceScope&) = delete;
    ~DeviceScope() {
        CUcontext popped = nullptr;
        if (pop_) pop_(&popped);
    }

private:
    /// The context that the runtime uses. It is never released, as that would free its memory.
    static CUcontext primary_context(int gpu, CUdevice device) {
        static std::atomic<CUcontext> retained[max_devices];
        CUcontext context = retained[gpu];
        unsigned flags = 0;
        int active = 0;  // cudaDeviceReset ends a context, and retaining it starts it again
        check(TILEWRIGHT_DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active),
              "asking about the device");
        if (!context || !active) {
            check(TILEWRIGHT_DRIVER(cuDevicePrimaryCtxRetain)(&context, device),
                  "starting the device");
            retained[gpu] = context;
        }
        return context;
    }

    decltype(&cuCtxPopCurrent) pop_ = nullptr;
};

}  // namespace tilewright::detail::gpu
