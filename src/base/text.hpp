// Words for errors and explanations.
#pragma once

#include <cctype>
#include <functional>
#include <span>
#include <sstream>
#include <string>

#include "tilewright/format/matrix_view.hpp"
#include "tilewright/target/parse.hpp"

namespace tilewright::detail {

inline std::ostream& operator<<(std::ostream& stream, const Text& text) {
    return stream << text.c_str();
}

template <class... Parts>
std::string join(const Parts&... parts) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    (text << ... << parts);
    return text.str();
}

template <Error::Kind kind = Error::Kind::value, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
    throw Error(join(parts...), kind);
}

/// The items, or `name_of` each, with separators.
template <class Items, class NameOf = std::identity>
std::string listed(const Items& items, const char* separator = ", ", NameOf name_of = {}) {
    std::string text;
    for (const auto& item : items)
        text += join(&item == &*std::begin(items) ? "" : separator, name_of(item));
    return text;
}

/// Lower case without separators, so that "NV-FP4" and "nvfp4" are one name.
inline std::string plain_name(std::string_view name) {
    std::string plain;
    for (const unsigned char c : name) {
        if (!std::isspace(c) && c != '-' && c != '_') plain += char(std::tolower(c));
    }
    return plain;
}

/// The index of `text` among the names, however it is spelled.
inline int choice(const char* what, std::string_view text, std::span<const char* const> names) {
    const std::string plain = plain_name(text);
    for (std::size_t i = 0; i < names.size(); ++i) {
        if (plain == plain_name(names[i])) return int(i);
    }
    fail(what, " is ", detail::quoted(text), ", but must be one of: ", listed(names));
}

inline std::string device_name(Device device) {
    return device.is_gpu() ? join("cuda:", device.gpu) : "cpu";
}

inline std::string shape_text(int64_t rows, int64_t cols) {
    return join("[", rows, ", ", cols, "]");
}

}  // namespace tilewright::detail
