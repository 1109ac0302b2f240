// Allocating, copying and filling. Streams run at once, so the Async forms do the same.
#include <cstring>

#include "runtime/runtime.hpp"

using namespace tilewright::sim;

namespace {

enum CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device, inferred };

Status allocate(void** pointer, size_t size, GlobalMemory::Kind kind) {
    return api([&](Runtime& runtime) {
        required(pointer) = size ? runtime.memory.allocate(size, kind) : nullptr;
        if (size && !*pointer) throw Failure{out_of_memory};
    });
}

/// Fails for bytes that overrun an allocation, or that should be in one and are not.
void check_range(Runtime& runtime, const void* pointer, size_t size, bool on_device) {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    if (pointer && !on_device && !runtime.memory.find(address)) return;
    if (pointer && runtime.memory.holds(address, size)) return;
    print_finding(format("%s in a host call\n  a copy or fill uses %zu bytes at %s",
                         name_of(Fault::out_of_bounds), size,
                         runtime.memory.describe(address).c_str()));
    throw Failure{invalid_value};
}

size_t span(size_t pitch, size_t width, size_t height) {
    if (height > 1 && width > pitch) throw Failure{invalid_pitch};
    size_t size = 0;
    if (__builtin_mul_overflow(pitch, height - 1, &size) ||
        __builtin_add_overflow(size, width, &size)) {
        throw Failure{invalid_value};
    }
    return size;
}

/// The address of part of a __device__ or __constant__ variable.
Status locate_symbol(void** address, const void* symbol, size_t offset, size_t size) {
    return api([&](Runtime& runtime) {
        const GlobalMemory::Allocation variable = runtime.variable(symbol);
        if (!variable.holds(variable.address + offset, size)) throw Failure{invalid_value};
        required(address) = reinterpret_cast<void*>(variable.address + offset);
    });
}

}  // namespace

TILEWRIGHT_SIM_API Status cudaMalloc(void** pointer, size_t size) {
    return allocate(pointer, size, GlobalMemory::device);
}
TILEWRIGHT_SIM_API Status cudaMallocAsync(void** pointer, size_t size, void*) {
    return cudaMalloc(pointer, size);
}
TILEWRIGHT_SIM_API Status cudaMallocManaged(void** pointer, size_t size, unsigned) {
    return allocate(pointer, size, GlobalMemory::managed);
}
TILEWRIGHT_SIM_API Status cudaMallocHost(void** pointer, size_t size) {
    return allocate(pointer, size, GlobalMemory::pinned);
}
TILEWRIGHT_SIM_API Status cudaHostAlloc(void** pointer, size_t size, unsigned) {
    return cudaMallocHost(pointer, size);
}
TILEWRIGHT_SIM_API Status cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                                          size_t height) {
    size_t size = 0;
    if (!pitch || __builtin_mul_overflow(*pitch = round_up(width, 512), height, &size)) {
        return last_error() = invalid_value;
    }
    return cudaMalloc(pointer, size);
}

TILEWRIGHT_SIM_API Status cudaFree(void* pointer) {
    return api([&](Runtime& runtime) {
        runtime.running.clear();
        if (pointer && !runtime.memory.release(pointer)) {
            throw Failure{invalid_value,
                          format("cannot free %p, where no allocation starts", pointer)};
        }
    });
}
TILEWRIGHT_SIM_API Status cudaFreeAsync(void* pointer, void*) { return cudaFree(pointer); }
TILEWRIGHT_SIM_API Status cudaFreeHost(void* pointer) { return cudaFree(pointer); }

TILEWRIGHT_SIM_API Status cudaHostRegister(void* pointer, size_t size, unsigned) {
    return api([&](Runtime& runtime) {
        if (!pointer || runtime.memory.find(reinterpret_cast<uint64_t>(pointer)))
            throw Failure{invalid_value};
        runtime.memory.adopt(pointer, size);
    });
}
TILEWRIGHT_SIM_API Status cudaHostUnregister(void* pointer) { return cudaFree(pointer); }
TILEWRIGHT_SIM_API Status cudaHostGetDevicePointer(void** result, void* pointer, unsigned) {
    return api([&](Runtime& runtime) {
        if (!runtime.memory.find(reinterpret_cast<uint64_t>(pointer))) throw Failure{invalid_value};
        required(result) = pointer;
    });
}

TILEWRIGHT_SIM_API Status cudaMemGetInfo(size_t* available, size_t* total) {
    return api([&](Runtime& runtime) {
        required(total) = GlobalMemory::capacity;
        required(available) = GlobalMemory::capacity - runtime.memory.used();
    });
}

TILEWRIGHT_SIM_API Status cudaPointerGetAttributes(PointerAttributes* result, const void* pointer) {
    return api([&](Runtime& runtime) {
        required(result) = {0, -2, nullptr, pointer, {}};
        const auto* allocation = runtime.memory.find(reinterpret_cast<uint64_t>(pointer));
        if (!allocation) return;
        const GlobalMemory::Kind kind = allocation->kind;
        *result = {kind == GlobalMemory::registered ? GlobalMemory::pinned : kind,
                   0,
                   pointer,
                   kind == GlobalMemory::device ? nullptr : pointer,
                   {}};
    });
}

TILEWRIGHT_SIM_API Status cudaMemcpy2D(char* to, size_t to_pitch, const char* from,
                                       size_t from_pitch, size_t width, size_t height,
                                       CopyKind kind) {
    return api([&](Runtime& runtime) {
        if (width == 0 || height == 0) return;
        check_range(runtime, to, span(to_pitch, width, height),
                    kind == host_to_device || kind == device_to_device);
        check_range(runtime, from, span(from_pitch, width, height),
                    kind == device_to_host || kind == device_to_device);
        for (size_t row = 0; row < height; ++row)
            std::memmove(to + row * to_pitch, from + row * from_pitch, width);
        synchronize(runtime);
    });
}
TILEWRIGHT_SIM_API Status cudaMemcpy2DAsync(char* to, size_t to_pitch, const char* from,
                                            size_t from_pitch, size_t width, size_t height,
                                            CopyKind kind, void*) {
    return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}
TILEWRIGHT_SIM_API Status cudaMemcpy(void* to, const void* from, size_t size, CopyKind kind) {
    return cudaMemcpy2D(static_cast<char*>(to), size, static_cast<const char*>(from), size, size, 1,
                        kind);
}
TILEWRIGHT_SIM_API Status cudaMemcpyAsync(void* to, const void* from, size_t size, CopyKind kind,
                                          void*) {
    return cudaMemcpy(to, from, size, kind);
}

TILEWRIGHT_SIM_API Status cudaMemset2D(char* to, size_t pitch, int value, size_t width,
                                       size_t height) {
    return api([&](Runtime& runtime) {
        if (width == 0 || height == 0) return;
        check_range(runtime, to, span(pitch, width, height), true);
        runtime.running.clear();
        for (size_t row = 0; row < height; ++row) std::memset(to + row * pitch, value, width);
    });
}
TILEWRIGHT_SIM_API Status cudaMemset2DAsync(char* to, size_t pitch, int value, size_t width,
                                            size_t height, void*) {
    return cudaMemset2D(to, pitch, value, width, height);
}
TILEWRIGHT_SIM_API Status cudaMemset(char* to, int value, size_t size) {
    return cudaMemset2D(to, size, value, size, 1);
}
TILEWRIGHT_SIM_API Status cudaMemsetAsync(char* to, int value, size_t size, void*) {
    return cudaMemset(to, value, size);
}

TILEWRIGHT_SIM_API Status cudaGetSymbolAddress(void** address, const void* symbol) {
    return locate_symbol(address, symbol, 0, 0);
}
TILEWRIGHT_SIM_API Status cudaGetSymbolSize(size_t* size, const void* symbol) {
    return api([&](Runtime& runtime) { required(size) = runtime.variable(symbol).size; });
}
TILEWRIGHT_SIM_API Status cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size,
                                             size_t offset, CopyKind kind) {
    void* to = nullptr;
    const Status status = locate_symbol(&to, symbol, offset, size);
    return status == success ? cudaMemcpy(to, from, size, kind) : status;
}
TILEWRIGHT_SIM_API Status cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size,
                                               size_t offset, CopyKind kind) {
    void* from = nullptr;
    const Status status = locate_symbol(&from, symbol, offset, size);
    return status == success ? cudaMemcpy(to, from, size, kind) : status;
}
TILEWRIGHT_SIM_API Status cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size,
                                                  size_t offset, CopyKind kind, void*) {
    return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}
TILEWRIGHT_SIM_API Status cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size,
                                                    size_t offset, CopyKind kind, void*) {
    return cudaMemcpyFromSymbol(to, symbol, size, offset, kind);
}
