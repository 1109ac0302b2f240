#include "intercept.hpp"

#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <span>
#include <vector>

namespace {

struct Kernel {
    std::string name;
    bool launched = false;
};

// Registration runs before main, so these are made at first use.
std::map<const void*, Kernel>& kernels() {
    static std::map<const void*, Kernel> all;
    return all;
}
std::vector<std::span<char>>& fatbins() {
    static std::vector<std::span<char>> all;
    return all;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
#define WRAP(Result, name, ...)                   \
    extern "C" Result __real_##name(__VA_ARGS__); \
    extern "C" Result __wrap_##name(__VA_ARGS__)

WRAP(void**, __cudaRegisterFatBinary, char** wrapper) {
    uint64_t size = 0;
    std::memcpy(&size, wrapper[1] + 8, sizeof size);
    fatbins().emplace_back(wrapper[1], 16 + size);
    return __real___cudaRegisterFatBinary(wrapper);
}

WRAP(void, __cudaRegisterFunction, void** binary, const void* function, char* device,
     const char* name, int limit, void* a, void* b, void* c, void* d, int* e) {
    kernels()[function] = {name};
    __real___cudaRegisterFunction(binary, function, device, name, limit, a, b, c, d, e);
}

WRAP(cudaError_t, cudaLaunchKernelExC, const cudaLaunchConfig_t* config, const void* function,
     void** arguments) {
    kernels().at(function).launched = true;
    return __real_cudaLaunchKernelExC(config, function, arguments);
}

WRAP(cudaError_t, cudaDeviceGetAttribute, int* value, cudaDeviceAttr attribute, int device) {
    const cudaError_t status = __real_cudaDeviceGetAttribute(value, attribute, device);
    if (attribute == cudaDevAttrMultiProcessorCount) *value = shown_sms;
    return status;
}
// NOLINTEND(bugprone-reserved-identifier)

int capability() {
    int major = 0, minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
    return 10 * major + minor;
}

bool has_hopper() { return capability() == 90; }

size_t kernel_count() { return kernels().size(); }

int count_unlaunched(const std::string& pattern, const Expected& is_expected) {
    const std::regex wanted(pattern);
    int matches = 0, unlaunched = 0;
    for (const auto& [function, kernel] : kernels()) {
        std::smatch found;
        if (!std::regex_search(kernel.name, found, wanted) || (is_expected && !is_expected(found)))
            continue;
        ++matches;
        unlaunched += !kernel.launched;
        if (!kernel.launched) std::printf("never launched: %s\n", kernel.name.c_str());
    }
    if (matches == 0) std::printf("no kernel matches %s\n", pattern.c_str());
    return unlaunched + (matches == 0);
}

void remove_instructions(const std::string& start) {
    for (const std::span<char> fatbin : fatbins()) {
        const size_t slack = reinterpret_cast<uintptr_t>(fatbin.data()) % getpagesize();
        mprotect(fatbin.data() - slack, fatbin.size() + slack, PROT_READ | PROT_WRITE);
        const std::string_view text(fatbin.data(), fatbin.size());
        for (size_t at = 0; (at = text.find(start, at)) != text.npos; ++at) {
            const std::string_view instruction = text.substr(at, text.find(';', at) - at);
            std::string replacement;
            if (instruction.starts_with("mbarrier")) {
                const size_t result = instruction.find_first_of(" \t");
                replacement = "mov.pred";
                replacement.append(instruction.substr(result, instruction.find(',') - result))
                    .append(", 1");
            }
            replacement.resize(instruction.size(), ' ');
            replacement.copy(fatbin.data() + at, replacement.size());
        }
    }
}
