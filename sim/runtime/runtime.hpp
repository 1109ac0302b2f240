// The state behind the CUDA API: the chosen GPU, its memory, and the program's kernels.
#pragma once

#include <list>
#include <memory>

#include "isa/linker.hpp"
#include "runtime/abi.hpp"

namespace tilewright::sim {

/// Thrown to fail an API call. The reason is printed unless it is empty.
struct Failure {
    Status status;
    std::string reason = {};
};

/// One translation unit's device code.
struct Binary {
    struct Image {
        Target target;
        bool is_ptx, is_compressed;
        std::string_view bytes;
    };

    const void* fatbin = nullptr;
    std::unique_ptr<LoadedModule> module = {};
    std::vector<void**> managed_variables = {};

    std::vector<Image> images() const;
};

struct Kernel {
    Binary* binary;
    std::string name;
    const Function* function = nullptr;
    std::optional<Program> program = {};
    std::optional<uint32_t> max_dynamic_shared_bytes = {};
    Dim3 required_cluster{0, 0, 0};
    bool allows_large_clusters = false;
};

class Runtime {
public:
    /// Chosen at first use, by which time the program has registered its binaries.
    const Gpu& gpu();
    uint64_t next_seed();

    /// Picks the PTX that the GPU would run, and parses it.
    LoadedModule& load(Binary& binary);
    /// Takes a kernel's host function or its handle, and decodes the kernel if need be.
    Kernel& kernel(const void* function);
    Kernel& add_kernel(Binary& binary, const char* name);
    GlobalMemory::Allocation variable(const void* host_symbol);

    GlobalMemory memory;
    std::list<Binary> binaries;
    std::map<const void*, Kernel*> kernels;
    std::map<const void*, std::pair<Binary*, std::string>> variables;
    /// The fault of an earlier kernel, which the next synchronizing call returns.
    Status pending_fault = success;

private:
    const Gpu* gpu_ = nullptr;
    std::optional<uint64_t> seed_;
    std::list<Kernel> kernel_storage_;
};

/// Runs the body of an API call under the one lock, and turns what it throws into its status.
Status api(const std::function<void(Runtime&)>& body);
Status& last_error();

/// The pointer's target, or a failed call for a null pointer.
template <class T>
T& required(T* pointer) {
    if (!pointer) throw Failure{invalid_value};
    return *pointer;
}

/// Fails the call if a kernel has faulted since the last such check.
void synchronize(Runtime& runtime);

}  // namespace tilewright::sim
