// The one device, its errors, and its streams and events. All work is done when its call returns.
#include <chrono>
#include <cstdio>
#include <cstring>
#include <utility>

#include "runtime/runtime.hpp"

using namespace tilewright::sim;

namespace {

struct Property {
    int attribute;  // its cudaDeviceAttr
    int offset;     // in cudaDeviceProp, or -1
    int value;      // a size_t field's upper half stays zero
};

constexpr size_t properties_size = 1008, total_memory_offset = 288;

std::vector<Property> properties(const Gpu& gpu) {
    return {
        {1, 320, Gpu::max_block_threads},
        {2, 324, 1024},  // the largest block
        {3, 328, 1024},
        {4, 332, 64},
        {5, 336, INT32_MAX},  // the largest grid
        {6, 340, 65535},
        {7, 344, 65535},
        {8, 296, Gpu::default_shared_bytes},
        {9, 352, 65536},  // constant memory
        {10, 308, warp_size},
        {11, 312, INT32_MAX},  // the largest pitch
        {12, 304, Gpu::registers_per_sm},
        {13, -1, 1000000},  // the clock, in kHz: nominal, like the memory clock, bus and L2 below
        {36, -1, 1000000},
        {37, 592, 256},
        {38, 596, 32 << 20},
        {16, 384, gpu.sms},
        {19, 392, 1},  // maps host memory
        {39, 604, gpu.threads_per_sm},
        {41, 588, 1},  // unified addressing
        {75, 360, gpu.capability / 10},
        {76, 364, gpu.capability % 10},
        {81, 624, int(gpu.shared_bytes_per_sm())},
        {82, 632, Gpu::registers_per_sm},
        {83, 636, 1},  // managed memory
        {95, 668, 1},  // cooperative launch
        {97, 672, int(gpu.max_shared_bytes)},
        {106, 688, gpu.blocks_per_sm},
        {111, 696, int(gpu.reserved_shared_bytes())},
        {115, 720, 1},  // cudaMallocAsync
        {120, 748, gpu.has_clusters()},
    };
}

struct ErrorText {
    Status status;
    const char *name, *description;
};

const ErrorText& text_of(Status status) {
    static constexpr ErrorText texts[] = {
        {success, "cudaSuccess", "no error"},
        {invalid_value, "cudaErrorInvalidValue", "invalid argument"},
        {out_of_memory, "cudaErrorMemoryAllocation", "out of memory"},
        {invalid_configuration, "cudaErrorInvalidConfiguration", "invalid launch configuration"},
        {invalid_pitch, "cudaErrorInvalidPitchValue", "invalid pitch"},
        {invalid_symbol, "cudaErrorInvalidSymbol", "invalid device symbol"},
        {invalid_device_function, "cudaErrorInvalidDeviceFunction", "invalid device function"},
        {invalid_device, "cudaErrorInvalidDevice", "invalid device ordinal"},
        {no_kernel_image, "cudaErrorNoKernelImageForDevice", "no kernel image fits the device"},
        {invalid_ptx, "cudaErrorInvalidPtx", "malformed PTX"},
        {invalid_handle, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
        {symbol_not_found, "cudaErrorSymbolNotFound", "symbol not found"},
        {illegal_address, "cudaErrorIllegalAddress", "a kernel accessed memory out of bounds"},
        {launch_out_of_resources, "cudaErrorLaunchOutOfResources", "too many resources requested"},
        {launch_timeout, "cudaErrorLaunchTimeout", "a kernel deadlocked"},
        {misaligned_address, "cudaErrorMisalignedAddress", "a kernel used a misaligned address"},
        {launch_failure, "cudaErrorLaunchFailure", "a kernel failed"},
        {cooperative_launch_too_large, "cudaErrorCooperativeLaunchTooLarge", "too many blocks"},
        {invalid_cluster_size, "cudaErrorInvalidClusterSize", "invalid cluster size"},
    };
    static constexpr ErrorText unknown{success, "cudaErrorUnknown", "unrecognized error code"};
    for (const ErrorText& text : texts) {
        if (text.status == status) return text;
    }
    return unknown;
}

void check_device(int device) {
    if (device != 0) throw Failure{invalid_device};
}

Status give(int* result, int value) {
    return api([&](Runtime&) { required(result) = value; });
}

struct Stream {};
struct Event {
    std::optional<std::chrono::steady_clock::time_point> time;
};

}  // namespace

TILEWRIGHT_SIM_API Status cudaGetDeviceCount(int* count) { return give(count, 1); }
TILEWRIGHT_SIM_API Status cudaGetDevice(int* device) { return give(device, 0); }
TILEWRIGHT_SIM_API Status cudaSetDevice(int device) {
    return api([&](Runtime&) { check_device(device); });
}
TILEWRIGHT_SIM_API Status cudaRuntimeGetVersion(int* version) {
    return give(version, runtime_version);
}
TILEWRIGHT_SIM_API Status cudaDriverGetVersion(int* version) {
    return give(version, runtime_version);
}
TILEWRIGHT_SIM_API Status cudaDeviceSynchronize() { return api(synchronize); }
TILEWRIGHT_SIM_API Status cudaDeviceReset() {
    return api([](Runtime& runtime) { runtime.pending_fault = success; });
}
TILEWRIGHT_SIM_API Status cudaDeviceSetLimit(int, size_t) { return success; }

TILEWRIGHT_SIM_API Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
    return api([&](Runtime& runtime) {
        check_device(device);
        required(value) = 0;  // for the features that the simulator lacks
        for (const Property& property : properties(runtime.gpu())) {
            if (property.attribute == attribute) *value = property.value;
        }
    });
}

TILEWRIGHT_SIM_API Status cudaGetDeviceProperties(char* result, int device) {
    return api([&](Runtime& runtime) {
        check_device(device);
        std::memset(&required(result), 0, properties_size);
        std::snprintf(result, 256, "tilewright simulator (%s)", runtime.gpu().name().c_str());
        std::memcpy(result + total_memory_offset, &GlobalMemory::capacity, sizeof(size_t));
        for (const Property& property : properties(runtime.gpu())) {
            if (property.offset >= 0)
                std::memcpy(result + property.offset, &property.value, sizeof(int));
        }
    });
}

TILEWRIGHT_SIM_API Status cudaPeekAtLastError() {
    set_launch_error_unread(false);
    return last_error();
}
TILEWRIGHT_SIM_API Status cudaGetLastError() {
    set_launch_error_unread(false);
    return std::exchange(last_error(), success);
}
TILEWRIGHT_SIM_API const char* cudaGetErrorName(Status status) { return text_of(status).name; }
TILEWRIGHT_SIM_API const char* cudaGetErrorString(Status status) {
    return text_of(status).description;
}

TILEWRIGHT_SIM_API Status cudaStreamCreate(void** stream) {
    return api([&](Runtime&) { required(stream) = new Stream; });
}
TILEWRIGHT_SIM_API Status cudaStreamCreateWithFlags(void** stream, unsigned) {
    return cudaStreamCreate(stream);
}
TILEWRIGHT_SIM_API Status cudaStreamCreateWithPriority(void** stream, unsigned, int) {
    return cudaStreamCreate(stream);
}
TILEWRIGHT_SIM_API Status cudaStreamDestroy(void* stream) {
    // The three default streams have the smallest handles.
    if (reinterpret_cast<uintptr_t>(stream) <= 2) return last_error() = invalid_handle;
    delete static_cast<Stream*>(stream);
    return success;
}
TILEWRIGHT_SIM_API Status cudaStreamSynchronize(void*) { return api(synchronize); }
TILEWRIGHT_SIM_API Status cudaStreamQuery(void*) { return api(synchronize); }
TILEWRIGHT_SIM_API Status cudaStreamWaitEvent(void*, void*, unsigned) { return success; }
TILEWRIGHT_SIM_API Status cudaStreamIsCapturing(void*, int* capturing) {
    return give(capturing, 0);
}
TILEWRIGHT_SIM_API Status cudaStreamGetDevice(void*, int* device) { return give(device, 0); }
TILEWRIGHT_SIM_API Status cudaLaunchHostFunc(void*, void (*function)(void*), void* data) {
    if (!function) return last_error() = invalid_value;
    api([](Runtime& runtime) { runtime.running.clear(); });
    function(data);
    return success;
}

TILEWRIGHT_SIM_API Status cudaEventCreate(void** event) {
    return api([&](Runtime&) { required(event) = new Event; });
}
TILEWRIGHT_SIM_API Status cudaEventCreateWithFlags(void** event, unsigned) {
    return cudaEventCreate(event);
}
TILEWRIGHT_SIM_API Status cudaEventDestroy(void* event) {
    return api([&](Runtime&) { delete &required(static_cast<Event*>(event)); });
}
TILEWRIGHT_SIM_API Status cudaEventRecord(void* event, void*) {
    return api([&](Runtime& runtime) {
        runtime.running.clear();
        required(static_cast<Event*>(event)).time = std::chrono::steady_clock::now();
    });
}
TILEWRIGHT_SIM_API Status cudaEventSynchronize(void*) { return api(synchronize); }
TILEWRIGHT_SIM_API Status cudaEventQuery(void*) { return api(synchronize); }
TILEWRIGHT_SIM_API Status cudaEventElapsedTime(float* milliseconds, void* start, void* end) {
    return api([&](Runtime&) {
        const auto from = required(static_cast<Event*>(start)).time;
        const auto to = required(static_cast<Event*>(end)).time;
        if (!from || !to) throw Failure{invalid_handle};
        required(milliseconds) = std::chrono::duration<float, std::milli>(*to - *from).count();
    });
}
