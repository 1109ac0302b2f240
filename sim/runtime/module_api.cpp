// How device code arrives: registered by the code that nvcc generates, or loaded as PTX text.
#include <cstring>

#include "runtime/runtime.hpp"

using namespace tilewright::sim;

// NOLINTBEGIN(bugprone-reserved-identifier): these are the names that nvcc calls.

TILEWRIGHT_SIM_API Binary* __cudaRegisterFatBinary(const void* const* wrapper) {
    Binary* binary = nullptr;
    api([&](Runtime& runtime) { binary = &runtime.binaries.emplace_back(Binary{wrapper[1]}); });
    return binary;
}

TILEWRIGHT_SIM_API void __cudaRegisterFatBinaryEnd(Binary*) {}

TILEWRIGHT_SIM_API void __cudaUnregisterFatBinary(Binary* binary) {
    api([&](Runtime&) { binary->fatbin = nullptr; });
}

TILEWRIGHT_SIM_API void __cudaRegisterFunction(Binary* binary, const void* host_function, char*,
                                               const char* name, int, void*, void*, void*, void*,
                                               int*) {
    api([&](Runtime& runtime) {
        runtime.kernels.emplace(host_function, &runtime.add_kernel(*binary, name));
    });
}

TILEWRIGHT_SIM_API void __cudaRegisterVar(Binary* binary, const void* host_symbol, char*,
                                          const char* name, int, size_t, int, int) {
    api([&](Runtime& runtime) { runtime.variables[host_symbol] = {binary, name}; });
}

TILEWRIGHT_SIM_API void __cudaRegisterManagedVar(Binary* binary, void** host_pointer, char*,
                                                 const char* name, int, size_t, int, int) {
    api([&](Runtime& runtime) {
        runtime.variables[host_pointer] = {binary, name};
        binary->managed_variables.push_back(host_pointer);
    });
}

/// Called before the host first uses a managed variable.
TILEWRIGHT_SIM_API char __cudaInitModule(Binary* binary) {
    const Status status = api([&](Runtime& runtime) {
        for (void** pointer : binary->managed_variables) {
            *pointer = reinterpret_cast<void*>(runtime.variable(pointer).address);
        }
    });
    if (status != success) stop("cannot set up the program's __managed__ variables");
    return 1;
}

TILEWRIGHT_SIM_API Status __cudaGetKernel(const void** handle, const void* host_function) {
    *handle = host_function;
    return success;
}

// NOLINTEND(bugprone-reserved-identifier)

TILEWRIGHT_SIM_API Status cudaLibraryLoadData(Binary** library, const char* code, void*, void*,
                                              unsigned, void*, void*, unsigned) {
    return api([&](Runtime& runtime) {
        if (std::strncmp(&required(code), "\x50\xED\x55\xBA", 4) == 0 ||
            std::strncmp(code, "\177ELF", 4) == 0) {
            throw Unsupported("a library that is not PTX text");
        }
        auto module = std::make_unique<LoadedModule>(code, runtime.memory);
        required(library) = &runtime.binaries.emplace_back(Binary{.module = std::move(module)});
    });
}

TILEWRIGHT_SIM_API Status cudaLibraryGetKernel(const void** handle, Binary* library,
                                               const char* name) {
    return api([&](Runtime& runtime) {
        const KernelEntry* entry = &runtime.add_kernel(required(library), &required(name));
        runtime.kernel(entry);
        required(handle) = entry;
    });
}

TILEWRIGHT_SIM_API Status cudaLibraryUnload(Binary*) { return success; }
