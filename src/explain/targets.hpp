// What a target is, has and runs on.
#pragma once

#include "explain/grid.hpp"
#include "tilewright/target/parse.hpp"

namespace tilewright::explaining {

/// "12.9" for 1209.
std::string toolkit_name(int toolkit);

/// `target`, or an error that lists the known ones.
Target known(Target target);

std::vector<std::string> names(const std::vector<Target>& targets);
std::vector<std::string> feature_names(Target target);
std::vector<Target> targets_with(Feature feature);

/// Those targets' names, or "sm_80 and later".
std::string summarize_targets(Feature feature);

/// The compute capabilities, such as "12.1", that load machine code for `target`.
std::vector<std::string> devices_running(Target target);

/// A row of a table with a column for each target.
struct Requirement {
    std::string name;
    Feature feature;
};

Grid support_grid(const std::string& title, const std::vector<Requirement>& rows,
                  const std::vector<Target>& targets);

Report describe_targets(const std::vector<Target>& targets);

/// A line for each compute capability.
Report describe_all_targets();

}  // namespace tilewright::explaining
