#include "machine/gpu.hpp"

#include <cctype>
#include <charconv>
#include <map>

namespace tilewright::sim {
namespace {

constexpr uint32_t kib = 1024;

// SM counts are those of a T4, A100, RTX 3090, AGX Orin, RTX 4090, H100 SXM, B200, AGX Thor,
// RTX 5090 and GB10. 8.8 and 10.3 borrow their neighbours'.
constexpr Gpu gpus[] = {
    {75, 40, 64 * kib, 1024, 16},    {80, 108, 163 * kib, 2048, 32},
    {86, 82, 99 * kib, 1536, 16},    {87, 16, 163 * kib, 1536, 16},
    {88, 82, 99 * kib, 1536, 16},    {89, 128, 99 * kib, 1536, 24},
    {90, 132, 227 * kib, 2048, 32},  {100, 148, 227 * kib, 2048, 32},
    {103, 148, 227 * kib, 2048, 32}, {110, 20, 227 * kib, 1536, 24},
    {120, 170, 99 * kib, 1536, 24},  {121, 48, 99 * kib, 1536, 24},
};

}  // namespace

std::optional<Target> Target::parse(std::string_view text) {
    std::string letters;
    for (const unsigned char c : text) {
        if (std::string_view(" \t_-.").find(c) == text.npos) letters += std::tolower(c);
    }
    std::string_view rest = letters;
    for (const std::string_view prefix : {"sm", "compute"}) {
        if (rest.starts_with(prefix)) rest.remove_prefix(prefix.size());
    }
    Target target;
    if (rest.ends_with('a') || rest.ends_with('f')) {
        target.suffix = rest.back();
        rest.remove_suffix(1);
    }
    const auto parsed = std::from_chars(rest.begin(), rest.end(), target.capability);
    if (parsed.ec != std::errc{} || parsed.ptr != rest.end()) return {};
    if (target.suffix && target.capability < (target.suffix == 'a' ? 90 : 100)) return {};
    return target;
}

std::string Target::text() const { return format("sm_%d%.1s", capability, &suffix); }

const Gpu* Gpu::find(int capability) {
    static const std::map<int, Gpu> all = [] {
        std::map<int, Gpu> found;
        for (Gpu gpu : gpus) {
            do {
                found[gpu.capability] = gpu;
            } while (++gpu.capability > 100 && gpu.capability % 10 != 0);
        }
        return found;
    }();
    return all.contains(capability) ? &all.at(capability) : nullptr;
}

std::string Gpu::known_names() {
    std::string names;
    for (const Gpu& gpu : gpus) names += (names.empty() ? "" : ", ") + gpu.name();
    return names;
}

bool Gpu::compiles(Target ptx) const {
    return ptx.suffix ? loads(ptx) : ptx.capability <= capability;
}

bool Gpu::loads(Target cubin) const {
    if (cubin.suffix == 'a') return cubin.capability == capability;
    return cubin.capability / 10 == capability / 10 && cubin.capability <= capability;
}

}  // namespace tilewright::sim
