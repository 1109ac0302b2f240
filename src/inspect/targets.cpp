#include "inspect/describe.hpp"

#include "inspect/grid.hpp"

namespace tilewright::explaining {

using namespace detail;

namespace {

template <class Keep>
std::vector<Target> known_targets_where(Keep keep) {
    std::vector<Target> targets = known_targets();
    std::erase_if(targets, [&](Target target) { return !keep(target); });
    return targets;
}

/// Words on indented lines of at most 100 characters.
std::string wrapped(const std::vector<std::string>& words) {
    std::string text, line = "   ";
    for (const std::string& word : words) {
        if (line.size() + word.size() >= 100) {
            text += line + '\n';
            line = "   ";
        }
        line += ' ' + word;
    }
    return text + line + '\n';
}

std::string limits(const Chip& chip) {
    return join(chip.shared_kib_per_block, " KiB shared per block; ", chip.shared_kib_per_sm,
                " KiB, ", chip.threads_per_sm, " threads and ", chip.blocks_per_sm,
                " blocks per SM");
}

std::string describe(Target target) {
    if (!target.known()) return unknown_target(target) + '\n';
    const Chip chip = target.chip();
    const Target device = Target::of_device(target.sm / 10, target.sm % 10);
    std::vector<std::string> lacking = feature_names(device);
    for (const std::string& name : feature_names(target)) std::erase(lacking, name);

    std::string text = join(target.name(), *chip.products ? ": " : "", chip.products, "\n");
    text += join("  runs on: compute capability ", listed(devices_running(target), ", "), "\n");
    text += join("  limits: ", limits(chip), "\n");
    text += join("  first in: CUDA ", toolkit_name(target.first_toolkit()), "\n");
    text += "  features:\n" + wrapped(feature_names(target));
    if (!lacking.empty())
        text += join("  on the same GPU, ", device.name(), " adds:\n", wrapped(lacking));
    return text;
}

Grid feature_grid(const std::vector<Target>& targets) {
    std::vector<Requirement> rows;
    rows.reserve(feature_count);
    for (int i = 0; i < feature_count; ++i) rows.push_back({info(Feature(i)).name, Feature(i)});
    return support_grid("features", rows, targets);
}

}  // namespace

std::string toolkit_name(int toolkit) { return join(toolkit / 100, ".", toolkit % 100); }

std::vector<std::string> names(const std::vector<Target>& targets) {
    std::vector<std::string> texts(targets.size());
    std::transform(targets.begin(), targets.end(), texts.begin(),
                   [](Target t) { return to_string(t); });
    return texts;
}

std::vector<std::string> feature_names(Target target) {
    std::vector<std::string> found;
    for (int i = 0; i < feature_count; ++i) {
        if (target.has(Feature(i))) found.emplace_back(info(Feature(i)).name);
    }
    return found;
}

std::vector<Target> targets_with(Feature feature) {
    return known_targets_where([&](Target target) { return target.has(feature); });
}

std::string summarize_targets(Feature feature) {
    const std::vector<Target> having = targets_with(feature), all = known_targets();
    const bool from_then_on = std::equal(having.rbegin(), having.rend(), all.rbegin());
    return from_then_on ? join(having[0].name(), " and later") : listed(names(having), " ");
}

std::vector<std::string> devices_running(Target target) {
    std::vector<std::string> devices;
    for (const Target device : known_targets()) {
        if (device.suffix != Suffix::none || !target.runs_on(device)) continue;
        devices.push_back(join(device.sm / 10, ".", device.sm % 10));
    }
    return devices;
}

Grid support_grid(const std::string& title, const std::vector<Requirement>& rows,
                  const std::vector<Target>& targets) {
    Grid grid;
    grid.title = title;
    for (const std::string& name : names(targets)) grid.column_labels.push_back(name.substr(3));
    for (const auto& [name, feature] : rows) {
        grid.row_labels.push_back(name);
        grid.rows.emplace_back();
        for (const Target target : targets) {
            grid.rows.back().push_back(target.has(feature) ? Cell{" yes ", 2}
                                                           : Cell{target.known() ? "" : "  ?  "});
        }
    }
    return grid;
}

Report describe_targets(const std::vector<Target>& targets) {
    return {listed(targets, "\n", describe), {feature_grid(targets)}, false};
}

Report describe_all_targets() {
    std::string text;
    for (const Target plain :
         known_targets_where([](Target t) { return t.suffix == Suffix::none; })) {
        std::string line =
            listed(names(known_targets_where([&](Target t) { return t.sm == plain.sm; })), " ");
        line.resize(24, ' ');
        line += plain.chip().products;
        line.resize(51, ' ');
        text += join(line, limits(plain.chip()), "\n");
    }
    return {text, {feature_grid(known_targets())}, false};
}

}  // namespace tilewright::explaining
