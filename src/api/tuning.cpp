// A tuning file has a header line, a line for the device, one for each choice, and "end":
//
//   tilewright-tuning 1
//   device sm_90a/132
//   nvfp4 bf16 16 4096 4096 16x128w4-b1-cluster2    (weights, activations, M, N, K and config)
#include "api/internal.hpp"

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <sstream>
#include <tuple>
#include <vector>

#include "base/text.hpp"
#include "gemm/packed_map.hpp"
#include "plan/plan.hpp"
#include "tilewright/gemm/explain.hpp"
#include "tilewright/gemm/tuning.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr std::size_t max_file_bytes = 16 << 20;

/// The device's ordinal, the weights' and activations' formats, N and K.
using Layer = std::tuple<int, Format, Format, int64_t, int64_t>;

struct Choice {
    Format format, activations;
    int64_t m, n, k;
    std::string config;
};

struct Table {
    std::shared_mutex mutex;
    std::map<Layer, std::map<int64_t, std::string_view>> configs;  ///< by M
    std::set<std::string> names;  ///< never erased, since running calls point into it
};

Table& table() {
    static Table one;
    return one;
}

/// A config timed with a few more tokens does no less work than this call will.
std::string_view find_config(const Layer& layer, int64_t m) {
    const std::shared_lock lock(table().mutex);
    const auto timed = table().configs.find(layer);
    if (timed == table().configs.end()) return {};
    const auto next = timed->second.lower_bound(m);
    return next != timed->second.end() && 4 * m > 3 * next->first ? next->second : "";
}

template <class Attempt>
bool succeeds(Attempt attempt) {
    try {
        attempt();
        return true;
    } catch (const Error&) {
        return false;
    }
}

/// The lines that hold something.
std::vector<std::string> read_lines(const std::string& path) {
    std::error_code error;
    const auto bytes = std::filesystem::file_size(path, error);
    if (error) fail("cannot read the tuning file ", path, ": ", error.message());
    if (bytes > max_file_bytes) fail(path, " is over 16 MiB, so it is not a tuning file");
    std::string text(bytes, '\0');
    if (!std::ifstream(path, std::ios::binary).read(text.data(), std::streamsize(bytes)))
        fail("cannot read the tuning file ", path);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
        fail(path, " is in UTF-16: save it as UTF-8");
    std::istringstream stream(text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text);
    std::vector<std::string> lines;
    for (std::string line; std::getline(stream, line);) {
        if (!plain_name(line).empty()) lines.push_back(line);
    }
    return lines;
}

/// Whether the line is exactly such fields.
template <class... Fields>
bool read_fields(const std::string& line, Fields&... fields) {
    std::istringstream stream(line);
    stream.imbue(std::locale::classic());
    std::string more;
    return (stream >> ... >> fields) && !(stream >> more);
}

std::vector<Device> devices_of_kind(const std::string& kind, const std::string& path) {
    std::vector<Device> devices;
    std::vector<std::string> others;
    for (Device device; device.gpu < gpu::device_count(); ++device.gpu) {
        if (plain_name(device_kind(device)) == plain_name(kind)) devices.push_back(device);
        others.push_back(device_kind(device));
    }
    if (devices.empty()) {
        fail(path, " was tuned on ", detail::quoted(kind), ", but the devices here are ",
             listed(others), ": run `tilewright bench --tune` here");
    }
    return devices;
}

/// False for a format or config of another release.
bool is_known(const Choice& c, Device device) {
    const gpu::Facts facts = device.is_gpu() ? gpu::hardware(device) : gpu::Facts{};
    const std::string target = device.is_gpu() ? to_string(facts.target) : "cpu";
    const auto fits = [&](bool fast) {
        return succeeds([&] {
            explain(c.m, c.n, c.k, c.format,
                    {c.activations, target, facts.sm_count, c.config, fast});
        });
    };
    return fits(false) || fits(true);
}

}  // namespace

std::string detail::device_kind(Device device) {
    if (!device.is_gpu()) return "cpu";
    const gpu::Facts facts = gpu::hardware(device);
    return join(to_string(facts.target), "/", facts.sm_count);
}

Gemm detail::tuned(Gemm gemm) {
    // Only plain calls of dense layers are timed.
    const PackedView& w = *gemm.packed;
    if (!gemm.config.empty() || gemm.batch_invariant || gemm.fast_accumulation || w.experts > 0 ||
        is_sparse(w) || !gemm.x.is_plain() || gemm.x.codes.type == DType::f32) {
        return gemm;
    }
    const Layer layer{w.device.gpu, w.format, w.activations.value_or(gemm.x.format), w.rows,
                      w.cols};
    gemm.config = find_config(layer, gemm.m());
    if (gemm.config.empty()) return gemm;
    // A file may have been tuned when this call had other kernels.
    if (const auto plan = find_plan(gemm); !plan || !plan->is_built()) gemm.config = {};
    return gemm;
}

std::size_t load_tuning(const std::string& path) {
    const std::vector<std::string> lines = read_lines(path);
    const auto damaged = [&](const auto&... why) {
        fail(path, " is not a whole tuning file, as ", why...,
             ": write it again with `tilewright bench --tune`");
    };
    std::string word, kind;
    int version = 0;
    if (lines.empty() || !read_fields(lines[0], word, version) ||
        plain_name(word) != "tilewrighttuning") {
        damaged("it does not start with 'tilewright-tuning' and a version");
    }
    if (version != tuning_version) {
        fail(path, " has version ", version, ", but this release reads version ", tuning_version,
             ": upgrade tilewright, or run `tilewright bench --tune` again");
    }
    if (plain_name(lines.back()) != "end") damaged("its last line is not 'end'");
    if (!read_fields(lines[1], word, kind) || plain_name(word) != "device")
        damaged("its second line does not name a device");
    const std::vector<Device> devices = devices_of_kind(kind, path);

    std::vector<Choice> choices;
    for (std::size_t i = 2; i + 1 < lines.size(); ++i) {
        Choice c{};
        std::string format, activations;
        if (!read_fields(lines[i], format, activations, c.m, c.n, c.k, c.config) ||
            std::min({c.m, c.n, c.k}) < 1) {
            damaged(detail::quoted(lines[i]), " is not two formats, M, N, K and a config");
        }
        const bool has_formats = succeeds([&] {
            c.format = parse_format(format);
            c.activations = parse_format(activations);
        });
        if (has_formats && is_known(c, devices[0])) choices.push_back(c);
    }
    const std::unique_lock lock(table().mutex);
    for (const Choice& c : choices) {
        const std::string_view config = *table().names.insert(c.config).first;
        for (const Device device : devices)
            table().configs[{device.gpu, c.format, c.activations, c.n, c.k}][c.m] = config;
    }
    return choices.size();
}

void forget_tuning() {
    const std::unique_lock lock(table().mutex);
    table().configs.clear();
}

}  // namespace tilewright
