// Small helpers for writing sentences.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "tilewright/target/text.hpp"

namespace tilewright::explaining {

/// Strings and integers, one after another.
template <class... Parts>
std::string cat(const Parts&... parts) {
    std::string text;
    const auto append = [&]<class Part>(const Part& part) {
        if constexpr (std::is_integral_v<Part>) {
            text += std::to_string(part);
        } else if constexpr (std::is_same_v<Part, detail::Text>) {
            text += part.c_str();
        } else {
            text += part;
        }
    };
    (append(parts), ...);
    return text;
}

inline std::string join(const std::vector<std::string>& parts, const char* separator) {
    std::string text;
    for (const std::string& part : parts) text += cat(&part == parts.data() ? "" : separator, part);
    return text;
}

/// "1 warp", "8 warps".
inline std::string counted(int64_t count, const char* noun) {
    return cat(count, " ", noun, count == 1 ? "" : "s");
}

/// "0-7, 32-39, 64", in the order given, with the middle of a long list left out.
inline std::string ranges(const std::vector<int>& numbers) {
    constexpr int most = 16;
    std::vector<std::string> runs;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
        runs.push_back(last == first ? cat(numbers[first])
                                     : cat(numbers[first], "-", numbers[last]));
    }
    if (runs.size() > most) {
        runs.erase(runs.begin() + most / 2, runs.end() - 2);
        runs[most / 2] = "...";
    }
    return join(runs, ", ");
}

}  // namespace tilewright::explaining
