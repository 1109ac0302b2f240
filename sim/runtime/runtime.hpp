// The state behind the CUDA API: the chosen GPU, its memory, and the program's kernels.
#pragma once

#include <list>
#include <memory>

#include "host/kernel.hpp"
#include "runtime/console.hpp"

namespace tilewright::sim {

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

/// A kernel as the program registers it. It is linked at first use.
struct KernelEntry {
    Binary* binary;
    std::string name;
    std::unique_ptr<Kernel> linked = {};
};

class Runtime {
public:
    /// Chosen at first use, by which time the program has registered its binaries.
    const Gpu& gpu();
    uint64_t next_seed();
    Console& console() { return console_ ? *console_ : console_.emplace(); }

    /// Picks the PTX that the GPU would run, and parses it.
    LoadedModule& load(Binary& binary);
    /// Takes a kernel's host function or its handle, and decodes the kernel if need be.
    Kernel& kernel(const void* function);
    KernelEntry& add_kernel(Binary& binary, const char* name);
    GlobalMemory::Allocation variable(const void* host_symbol);

    GlobalMemory memory;
    std::list<Binary> binaries;
    std::map<const void*, KernelEntry*> kernels;
    std::map<const void*, std::pair<Binary*, std::string>> variables;
    /// The fault of an earlier kernel, which the next synchronizing call returns.
    Status pending_fault = success;
    /// For each stream, the kernels that a programmatic dependent could overlap. Any other work,
    /// and any wait by the host, is taken to end them all.
    std::map<void*, Footprints> running;

private:
    const Gpu* gpu_ = nullptr;
    std::optional<uint64_t> seed_;
    std::optional<Console> console_;
    std::list<KernelEntry> kernel_storage_;
};

/// Runs the body of an API call under the one lock, and turns what it throws into its status.
Status api(const std::function<void(Runtime&)>& body);
Status& last_error();

/// Ends the running kernels, and fails the call if a kernel has faulted since the last such check.
void synchronize(Runtime& runtime);

}  // namespace tilewright::sim
