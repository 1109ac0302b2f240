// Targets from the text that people and tools write, and the nvcc flags for them. Host code only.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/target/feature.hpp"

namespace tilewright {

inline std::string to_string(Target target) { return target.name().c_str(); }

namespace detail {

/// Every target that tilewright knows, oldest first.
inline std::vector<Target> known_targets() {
    std::vector<Target> targets;
    for (int sm = 0; sm < 1000; ++sm) {
        for (const Suffix suffix : {Suffix::none, Suffix::a, Suffix::f}) {
            if (Target{sm, suffix}.known()) targets.push_back({sm, suffix});
        }
    }
    return targets;
}

struct TargetRequest {
    Target target;
    bool ptx = false;  ///< embed PTX beside the machine code
};

inline Span span(std::string_view text) { return {text.data(), text.data() + text.size()}; }

/// The user's text in quotes, cut short and with only printable ASCII, for an error message.
inline std::string quoted(std::string_view text) {
    constexpr size_t longest = 200;
    std::string shown(text.substr(0, longest));
    std::replace_if(
        shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
    return std::string("'").append(shown).append(text.size() > longest ? "...'" : "'");
}

inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> parts;
    while (!text.empty()) {
        const size_t length = std::min(text.find_first_of(separators), text.size());
        if (length > 0) parts.push_back(text.substr(0, length));
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return parts;
}

/// "90", "9.0" and the like, as 10 * major + minor; 0 if the text is neither.
inline int take_capability(Span& text) {
    if (text.take("0")) return 0;
    const int64_t first = text.take_number();
    if (first < 1 || first > 999) return 0;
    if (!text.take(".")) return first >= 20 ? int(first) : 0;  // "12" may mean 12.0
    const char* minor_begins = text.begin;
    const int64_t minor = text.take_number();
    const bool is_one_digit = text.begin - minor_begins == 1;
    return is_one_digit && first >= 2 && first < 100 ? int(10 * first + minor) : 0;
}

inline std::vector<TargetRequest> parse_target_word(std::string_view word) {
    Span text = span(word);
    std::vector<TargetRequest> found;
    for (const Target target : known_targets()) {
        Span rest = text;
        const char* generation = target.chip().generation;
        if (target.suffix != Suffix::none || !*generation) continue;
        if (!rest.take(generation) || !(rest.empty() || rest.is("+ptx"))) continue;
        found.push_back({Target::of_device(target.sm / 10, target.sm % 10), !rest.empty()});
    }
    if (!found.empty()) return found;
    if (text.is("native") || text.is("all") || text.is("all-major")) {
        throw Error(quoted(word) + " makes nvcc drop the suffix, and with it wgmma, tcgen05 and " +
                    "FP4: name the targets, or name none to get those of this machine's GPUs");
    }

    TargetRequest request;
    request.ptx = text.take("compute");
    if ((request.ptx || text.take("sm") || text.take("lto")) && !text.take("_")) text.take("-");
    const int sm = take_capability(text);
    request.target.sm = Target::of_device(sm / 10, sm % 10).sm;
    request.target.suffix = text.take("a") ? Suffix::a : text.take("f") ? Suffix::f : Suffix::none;
    if (!text.take("-real") && (text.take("+ptx") || text.take("-virtual"))) request.ptx = true;
    if (sm == 0 || !text.empty()) {
        throw Error(quoted(word) + " is not a GPU target: write one like sm_120a, 120a or 12.0a");
    }
    if (!request.target.well_formed()) {
        throw Error(quoted(word) + " does not exist: suffix a starts at sm_90, and f at sm_100");
    }
    return {request};
}

/// The words of `text` that should be targets: all but the other columns of nvidia-smi's CSV.
inline std::vector<std::string_view> target_words(std::string_view text) {
    constexpr std::string_view blanks = " \t;\"'[]";
    std::vector<std::string_view> words;
    size_t column = std::string_view::npos;
    for (const std::string_view line : split(text, "\r\n")) {
        const auto fields = split(line, ",");
        const size_t header =
            std::find_if(fields.begin(), fields.end(),
                         [](auto field) { return field.find("compute_cap") != field.npos; }) -
            fields.begin();
        if (header < fields.size()) {
            column = header;
            continue;
        }
        for (size_t i = 0; i < fields.size(); ++i) {
            const auto parts = split(fields[i], blanks);
            if (parts.empty() || (column != std::string_view::npos && i != column)) continue;
            const Span brand = span(parts[0]);
            const bool is_product = brand.is("nvidia") || brand.is("tesla") || brand.is("quadro");
            if (!is_product) words.insert(words.end(), parts.begin(), parts.end());
        }
    }
    return words;
}

inline std::vector<TargetRequest> parse_target_requests(std::string_view text) {
    TILEWRIGHT_CHECK(text.size() <= 65536, "a list of targets has at most 65536 characters");
    std::vector<TargetRequest> requests;
    for (const std::string_view word : target_words(text)) {
        for (const TargetRequest& request : parse_target_word(word)) {
            const auto same = std::find_if(requests.begin(), requests.end(), [&](auto& earlier) {
                return earlier.target == request.target;
            });
            if (same == requests.end()) {
                requests.push_back(request);
            } else {
                same->ptx |= request.ptx;
            }
        }
    }
    if (requests.empty()) throw Error(quoted(text) + " names no GPU target, such as sm_120a");
    return requests;
}

/// The distinct targets in a list such as "80;90a", "8.0 12.0a+PTX" or nvidia-smi's CSV output.
/// A well-formed target that tilewright does not know is returned, with `known()` false.
inline std::vector<Target> parse_targets(std::string_view text) {
    std::vector<Target> targets;
    for (const auto& request : parse_target_requests(text)) {
        targets.push_back(request.target);
    }
    return targets;
}

inline Target parse_target(std::string_view text) {
    const std::vector<Target> targets = parse_targets(text);
    if (targets.size() == 1) return targets[0];
    std::string names;
    for (const Target target : targets) names.append(" ").append(to_string(target));
    throw Error(quoted(text) + " names several targets; choose one of:" + names);
}

/// nvcc's flags for a list of targets, spelled for `toolkit` (100 * major + minor). Each target
/// gets machine code, and PTX too if written with "+PTX", "-virtual" or "compute_".
inline std::vector<std::string> gencode_flags(std::string_view targets, int toolkit) {
    const auto requests = parse_target_requests(targets);
    std::vector<std::string> flags;
    for (auto [target, ptx] : requests) {
        const int needed = std::max(target.first_toolkit(), 1208);
        if (toolkit < needed) {
            throw Error(to_string(target) + " needs CUDA " + std::to_string(needed / 100) + "." +
                        std::to_string(needed % 100) + " or newer");
        }
        for (const auto& other : requests) {
            if (target.suffix == Suffix::f && other.target == Target{target.sm}) {
                throw Error("nvcc cannot build " + to_string(other.target) + " beside " +
                            to_string(target) + "; keep the second, which runs on the same GPUs");
            }
        }
        if (target.sm == 110 && toolkit < 1300) target.sm = 101;
        const std::string number = to_string(target).substr(3);
        const std::string flag = "-gencode=arch=compute_" + number + ",code=";
        flags.push_back(std::string(flag).append("sm_").append(number));
        if (ptx) flags.push_back(std::string(flag).append("compute_").append(number));
    }
    return flags;
}

}  // namespace detail
}  // namespace tilewright
