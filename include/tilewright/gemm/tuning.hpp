// Lets timings from your own GPU overrule the planner.
#pragma once

#include <cstddef>
#include <string>

namespace tilewright {

/// Reads a file that `tilewright bench --tune` wrote, and returns how many of its choices this
/// release can use. They join those loaded before, for every device of the file's kind. Throws,
/// changing nothing, if the file is damaged, newer than this release or for no device here.
/// Workspace sizes may change.
std::size_t load_tuning(const std::string& path);

/// Leaves every choice to the planner again.
void forget_tuning();

}  // namespace tilewright
