// The few driver functions that programs need for tensor maps and for choosing a context.
#include "host/map_request.hpp"
#include "runtime/runtime.hpp"

using namespace tilewright::sim;

namespace {

/// The driver's errors are not the runtime's last error.
Status driver_api(const std::function<void(Runtime&)>& body) {
    const Status before = last_error();
    const Status status = api(body);
    last_error() = before;
    return status;
}

template <class T>
Status give(T* result, T value, int device = 0) {
    return driver_api([&](Runtime&) {
        if (device != 0) throw Failure{invalid_device};
        required(result) = value;
    });
}

}  // namespace

TILEWRIGHT_SIM_API Status cuTensorMapEncodeTiled(void* result, unsigned type, unsigned rank,
                                                 void* address, const uint64_t* extents,
                                                 const uint64_t* strides, const uint32_t* box,
                                                 const uint32_t* element_strides,
                                                 unsigned interleave, unsigned swizzle_mode,
                                                 unsigned, unsigned fill) {
    return driver_api([&](Runtime& runtime) {
        if (!result || reinterpret_cast<uint64_t>(result) % 64)
            refuse_map("the map must be aligned to 64 bytes");
        if (interleave) throw Unsupported("a tensor map with an interleaved layout");
        MapRequest{address, type, rank, swizzle_mode, fill, extents, strides, box, element_strides}
            .encode(runtime.gpu(), result);
    });
}

TILEWRIGHT_SIM_API Status cuInit(unsigned) { return success; }
TILEWRIGHT_SIM_API Status cuDeviceGet(int* device, int ordinal) { return give(device, 0, ordinal); }
// The one device has one context, which is always current.
TILEWRIGHT_SIM_API Status cuCtxGetDevice(int* device) { return give(device, 0); }
TILEWRIGHT_SIM_API Status cuCtxGetId(void*, unsigned long long* id) { return give(id, 1ULL); }

TILEWRIGHT_SIM_API const char* cudaGetErrorName(Status status);
TILEWRIGHT_SIM_API const char* cudaGetErrorString(Status status);

TILEWRIGHT_SIM_API Status cuGetErrorString(Status status, const char** text) {
    return api([&](Runtime&) { required(text) = cudaGetErrorString(status); });
}
TILEWRIGHT_SIM_API Status cuGetErrorName(Status status, const char** text) {
    return api([&](Runtime&) { required(text) = cudaGetErrorName(status); });
}

TILEWRIGHT_SIM_API Status cudaGetDriverEntryPoint(const char* name, void** function,
                                                  unsigned long long, int* missing) {
    return api([&](Runtime&) {
        const std::map<std::string_view, void*> functions = {
            {"cuTensorMapEncodeTiled", reinterpret_cast<void*>(cuTensorMapEncodeTiled)},
            {"cuDeviceGet", reinterpret_cast<void*>(cuDeviceGet)},
            {"cuCtxGetDevice", reinterpret_cast<void*>(cuCtxGetDevice)},
            {"cuCtxGetId", reinterpret_cast<void*>(cuCtxGetId)},
            {"cuGetErrorString", reinterpret_cast<void*>(cuGetErrorString)},
            {"cuGetErrorName", reinterpret_cast<void*>(cuGetErrorName)}};
        const auto entry = functions.find(&required(name));
        required(function) = entry == functions.end() ? nullptr : entry->second;
        if (missing) *missing = !*function;
        if (!*function) print_note(format("the driver function %s is not simulated", name));
    });
}

TILEWRIGHT_SIM_API Status cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                           unsigned, unsigned long long flags,
                                                           int* missing) {
    return cudaGetDriverEntryPoint(name, function, flags, missing);
}
