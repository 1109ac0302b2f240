// The functions of tilewright_sim.h.
#include <algorithm>
#include <cfenv>
#include <span>

#include "embed/report.hpp"
#include "embed/tilewright_sim.h"
#include "host/kernel.hpp"
#include "host/map_request.hpp"

using namespace tilewright::sim;

namespace {

/// The caller may flush subnormals, as PyTorch can, and the results must not follow that.
class DefaultFloats {
public:
    DefaultFloats() {
        std::fegetenv(&callers_);
        std::fesetenv(FE_DFL_ENV);
    }
    DefaultFloats(const DefaultFloats&) = delete;
    ~DefaultFloats() { std::fesetenv(&callers_); }

private:
    std::fenv_t callers_{};
};

template <class T>
T* given(T* pointer, const char* name) {
    if (!pointer) throw Failure{invalid_value, format("`%s` is null", name)};
    return pointer;
}

std::span<const TilewrightSimBytes> list(const TilewrightSimBytes* items, uint64_t count,
                                         const char* name) {
    return {count ? given(items, name) : items, count};
}

const Gpu& find_gpu(const std::string& name) {
    if (const Gpu* gpu = Gpu::find(Target::parse(name).value_or(Target{}).capability)) return *gpu;
    throw Failure{invalid_value,
                  "cannot simulate '" + name + "'; the GPUs are " + Gpu::known_names()};
}

/// Views of one array overlap, and become one allocation.
void adopt(GlobalMemory& memory, std::span<const TilewrightSimBytes> buffers) {
    std::vector<std::pair<uint64_t, uint64_t>> ranges;
    for (const auto& [data, size] : buffers) {
        if (size == 0) continue;
        if (size > GlobalMemory::capacity) throw Failure{invalid_value, "a buffer has over 64 GiB"};
        const auto start = reinterpret_cast<uint64_t>(given(data, "a buffer's data"));
        ranges.emplace_back(start, start + size);
    }
    std::sort(ranges.begin(), ranges.end());
    for (auto next = ranges.begin(); next != ranges.end();) {
        auto [start, end] = *next++;
        for (; next != ranges.end() && next->first < end; ++next) end = std::max(end, next->second);
        memory.adopt(reinterpret_cast<void*>(start), end - start);
    }
}

std::vector<const void*> check_arguments(const Kernel& kernel,
                                         std::span<const TilewrightSimBytes> arguments) {
    const std::vector<Program::Parameter>& parameters = kernel.program.parameters;
    if (arguments.size() != parameters.size()) {
        kernel.refuse(invalid_value, format("it takes %zu arguments, not %zu", parameters.size(),
                                            arguments.size()));
    }
    std::vector<const void*> values;
    for (size_t i = 0; i < arguments.size(); ++i) {
        if (arguments[i].size != parameters[i].bytes) {
            kernel.refuse(invalid_value, format("argument %zu must have %u bytes, not %lu", i,
                                                parameters[i].bytes, arguments[i].size));
        }
        values.push_back(arguments[i].data);
    }
    return values;
}

Dim3 extents(const uint32_t (&sizes)[3]) { return {sizes[0], sizes[1], sizes[2]}; }

void run(const TilewrightSimLaunch& request, Report& report) {
    if (request.mute) report.mute(request.mute);
    GlobalMemory memory;
    adopt(memory, list(request.buffers, request.buffer_count, "buffers"));
    const LoadedModule module(given(request.ptx, "ptx"), memory);
    const Gpu& gpu = find_gpu(request.gpu ? request.gpu : module.target.text());
    Kernel kernel(module, given(request.kernel, "kernel"), gpu);
    kernel.max_dynamic_shared_bytes = gpu.max_shared_bytes;
    const auto arguments =
        check_arguments(kernel, list(request.arguments, request.argument_count, "arguments"));

    const Dim3 size = extents(request.cluster);
    const LaunchAttribute cluster{LaunchAttribute::cluster_dimension, {size.x, size.y, size.z}};
    const LaunchConfig config{.grid = extents(request.grid),
                              .block = extents(request.block),
                              .dynamic_shared_bytes = request.shared_bytes,
                              .attributes = &cluster,
                              .attribute_count = size != Dim3{0, 0, 0}};
    Launch launch = kernel.prepare(config, memory, report, arguments.data());
    launch.seed = request.seed;
    launch.stop = request.stop;
    Grid(launch).run();
}

/// Turns whatever `body` throws into a status and an error.
int attempt(const std::function<void(Report&)>& body, Report& report, std::string& error) {
    try {
        body(report);
        return report.has_findings() ? TILEWRIGHT_SIM_FINDINGS : TILEWRIGHT_SIM_DONE;
    } catch (const Failure& failure) {
        error = failure.reason;
    } catch (const MalformedPtx& malformed) {
        error = malformed.what();
    } catch (const std::invalid_argument& invalid) {
        error = invalid.what();
    } catch (const Unsupported& unsupported) {
        error = std::string("cannot simulate ") + unsupported.what();
        return TILEWRIGHT_SIM_UNSUPPORTED;
    }
    return TILEWRIGHT_SIM_REFUSED;
}

int call(const char** result, const std::function<void(Report&)>& body) {
    if (!result) return TILEWRIGHT_SIM_REFUSED;
    thread_local std::string text;
    const DefaultFloats floats;
    try {
        Report report;
        std::string error;
        const int status = attempt(body, report, error);
        text = report.json(error);
        *result = text.c_str();
        return status;
    } catch (const std::exception&) {
        // Only allocations are left to throw, so this text needs none.
        *result = R"({"error": "the host has run out of memory", "output": "", "findings": []})";
        return TILEWRIGHT_SIM_UNSUPPORTED;
    }
}

}  // namespace

int tilewright_sim_launch(const TilewrightSimLaunch* launch, const char** report) {
    const int status = call(report, [&](Report& log) { run(*given(launch, "launch"), log); });
    const bool stopped = launch && launch->stop && __atomic_load_n(launch->stop, __ATOMIC_RELAXED);
    return stopped ? TILEWRIGHT_SIM_STOPPED : status;
}

int tilewright_sim_tensor_map(const char* gpu, const TilewrightSimTensorMap* map, void* result,
                              const char** report) {
    return call(report, [&](Report&) {
        const TilewrightSimTensorMap& m = *given(map, "map");
        MapRequest{m.address, m.type,    m.rank, m.swizzle,        m.fill,
                   m.extents, m.strides, m.box,  m.element_strides}
            .encode(find_gpu(given(gpu, "gpu")), given(result, "result"));
    });
}

int tilewright_sim_gpu(const char* gpu, const char** report) {
    return call(report, [&](Report& log) {
        const Gpu& found = find_gpu(given(gpu, "gpu"));
        log.set("sms", found.sms);
        log.set("max_shared_bytes", found.max_shared_bytes);
    });
}
