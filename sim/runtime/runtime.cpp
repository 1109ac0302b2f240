#include "runtime/runtime.hpp"

#include <charconv>
#include <cstring>
#include <mutex>
#include <utility>

namespace tilewright::sim {
namespace {

template <class T>
T read_at(const char* bytes, size_t offset) {
    T value;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
}

std::string_view environment(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

/// Of two images that fit, the one written for the nearer and narrower target wins.
int preference(Target target) {
    return 4 * target.capability + (target.suffix == 'a' ? 2 : target.suffix == 'f');
}

/// The capability of the PTX that a cubin was assembled from, which a note in it records; or 0.
int source_capability(std::string_view cubin) {
    constexpr std::string_view note("\xE8\x03\0\0NVIDIA Corp\0", 16);  // its type and owner
    const size_t at = cubin.find(note);
    if (at == cubin.npos || at + note.size() + 4 > cubin.size()) return 0;
    return read_at<uint16_t>(cubin.data(), at + note.size() + 2);
}

}  // namespace

std::vector<Binary::Image> Binary::images() const {
    // A 16-byte header, and then each image after a header of its own.
    const char* next = static_cast<const char*>(fatbin);
    if (!next || read_at<uint32_t>(next, 0) != 0xBA55ED50) return {};
    const char* end = next + 16 + read_at<uint64_t>(next, 8);
    std::vector<Image> found;
    for (next += 16; next < end;) {
        const auto kind = read_at<uint16_t>(next, 0);
        const auto flags = read_at<uint64_t>(next, 40);
        const char suffix = flags & 0x100000 ? 'a' : flags & 0x200000 ? 'f' : 0;
        const std::string_view bytes(next + read_at<uint32_t>(next, 4), read_at<uint64_t>(next, 8));
        if (kind == 1 || kind == 2) {
            found.push_back(
                {{read_at<int>(next, 28), suffix}, kind == 1, (flags & 0xF000) != 0, bytes});
        }
        next = bytes.data() + bytes.size();
    }
    return found;
}

const Gpu& Runtime::gpu() {
    if (gpu_) return *gpu_;
    const std::string name(environment("TILEWRIGHT_SIM_GPU"));
    int capability = 0;
    if (name.empty()) {
        for (const Binary& binary : binaries) {
            if (binary.module) capability = std::max(capability, binary.module->target.capability);
            for (const Binary::Image& image : binary.images()) {
                capability = std::max(capability, image.target.capability);
            }
        }
        if (capability == 0) capability = 90;
    } else if (const std::optional<Target> target = Target::parse(name)) {
        capability = target->capability;
    }
    if (!(gpu_ = Gpu::find(capability))) {
        stop("cannot simulate '" + (name.empty() ? Target{capability}.text() : name) +
             "'; set TILEWRIGHT_SIM_GPU to one of " + Gpu::known_names());
    }
    return *gpu_;
}

uint64_t Runtime::next_seed() {
    if (!seed_) {
        const std::string_view text = environment("TILEWRIGHT_SIM_SEED");
        const auto parsed = std::from_chars(text.begin(), text.end(), seed_.emplace(0));
        if (!text.empty() && (parsed.ec != std::errc{} || parsed.ptr != text.end())) {
            stop("TILEWRIGHT_SIM_SEED must be a whole number from 0 to 2^64 - 1, not '" +
                 std::string(text) + "'");
        }
    }
    // Each launch gets another schedule, and no two seeds share one.
    return *seed_ += 0x9E3779B97F4A7C15;
}

LoadedModule& Runtime::load(Binary& binary) {
    if (binary.module) return *binary.module;
    const std::vector<Binary::Image> images = binary.images();
    const Binary::Image* best = nullptr;
    const auto merit = [](const Binary::Image& image) {
        return 2 * preference(image.target) + image.is_ptx;
    };
    std::string names;
    for (const Binary::Image& image : images) {
        names += " " + image.target.text() + (image.is_ptx ? " (PTX)" : " (cubin)");
        const bool fits = image.is_ptx ? gpu().compiles(image.target) : gpu().loads(image.target);
        if (fits && (!best || merit(image) > merit(*best))) best = &image;
    }
    if (!best) throw Failure{no_kernel_image, "an " + gpu().name() + " GPU loads none of" + names};
    if (!best->is_ptx && !best->target.suffix) {
        // As with arch=compute_80,code=sm_89.
        const int source = source_capability(best->bytes);
        for (const Binary::Image& image : images) {
            if (image.is_ptx && !image.target.suffix && image.target.capability == source)
                best = &image;
        }
    }
    if (!best->is_ptx || best->is_compressed) {
        const std::string target = best->target.text().substr(3);
        stop("an " + gpu().name() + " GPU would run the code for " + best->target.text() +
             ", whose PTX is " + (best->is_ptx ? "compressed" : "missing") +
             "; compile with --no-compress -gencode arch=compute_" + target + ",code=compute_" +
             target);
    }
    const std::string_view text = best->bytes.substr(0, best->bytes.find('\0'));
    binary.module = std::make_unique<LoadedModule>(std::string(text), memory);
    return *binary.module;
}

KernelEntry& Runtime::add_kernel(Binary& binary, const char* name) {
    KernelEntry& kernel = kernel_storage_.emplace_back(KernelEntry{&binary, name});
    kernels[&kernel] = &kernel;
    return kernel;
}

Kernel& Runtime::kernel(const void* function) {
    const auto entry = kernels.find(function);
    if (entry == kernels.end()) throw Failure{invalid_device_function, "that is not a kernel"};
    auto& [binary, name, linked] = *entry->second;
    if (!linked) linked = std::make_unique<Kernel>(load(*binary), name, gpu());
    return *linked;
}

GlobalMemory::Allocation Runtime::variable(const void* host_symbol) {
    const auto entry = variables.find(host_symbol);
    if (entry == variables.end()) throw Failure{invalid_symbol};
    const auto& globals = load(*entry->second.first).globals;
    const auto global = globals.find(entry->second.second);
    if (global == globals.end()) throw Failure{invalid_symbol};
    return global->second;
}

Status& last_error() {
    thread_local Status status = success;
    return status;
}

Status api(const std::function<void(Runtime&)>& body) {
    // Never destroyed, since programs call in from their own static destructors.
    static auto& lock = *new std::mutex;
    static auto& runtime = *new Runtime;
    const std::lock_guard guard(lock);
    try {
        body(runtime);
        return success;
    } catch (const Failure& failure) {
        if (!failure.reason.empty()) print_note(failure.reason);
        return last_error() = failure.status;
    } catch (const MalformedPtx& error) {
        print_note(error.what());
        return last_error() = invalid_ptx;
    } catch (const Unsupported& error) {
        stop(std::string("cannot simulate ") + error.what());
    } catch (const std::bad_alloc&) {
        stop("the host has run out of memory");
    }
}

void synchronize(Runtime& runtime) {
    runtime.running.clear();
    if (runtime.pending_fault != success)
        throw Failure{std::exchange(runtime.pending_fault, success)};
}

}  // namespace tilewright::sim
