// Layouts, tuples and tilers as text. Host code only.
#pragma once

#include <string>

#include "tilewright/layout/layout.hpp"

namespace tilewright {

inline std::string to_string(const Tuple& tuple) {
    std::string text;
    for (const detail::Leaf& leaf : tuple.tree) {
        if (!text.empty()) text += ',';
        text.append(leaf.opens, '(');
        text += leaf.extent == detail::wildcard ? "_" : std::to_string(leaf.extent);
        text.append(leaf.closes, ')');
    }
    return text;
}

inline std::string to_string(const Layout& layout) {
    return to_string(layout.shape()) + ':' + to_string(layout.stride());
}

inline std::string to_string(const Tiler& tiler) {
    if (tiler.is_skip()) return "_";
    if (!tiler.is_list()) return to_string(Layout(tiler.tree));
    std::string text;
    for (int i = 0; i < tiler.tree.rank(); ++i) {
        text += i ? ',' : '<';
        text += to_string(tiler.entry(i));
    }
    return text + '>';
}

}  // namespace tilewright
