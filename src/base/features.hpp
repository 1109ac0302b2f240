// What a target has, for targets and features that users name.
#pragma once

#include "base/text.hpp"
#include "tilewright/atom/mma_id.hpp"

namespace tilewright::detail {

inline std::string unknown_target(Target target) {
    return join(target.name(), " is well formed, but unknown to tilewright, which knows ",
                listed(known_targets(), " ", [](Target other) { return to_string(other); }));
}

/// `target`, or an error that lists the known ones.
inline Target known(Target target) {
    if (!target.known()) throw Error(unknown_target(target));
    return target;
}

inline bool target_has(std::string_view target, std::string_view feature) {
    std::vector<const char*> all;
    for (int i = 0; i < feature_count; ++i) {
        all.push_back(info(Feature(i)).name);
        if (std::string_view(normalized_id(span(feature)).c_str()) == all.back())
            return known(parse_target(target)).has(Feature(i));
    }
    fail("unknown feature ", detail::quoted(feature), "; there are ", listed(all));
}

}  // namespace tilewright::detail
