// Evaluates text such as "composition(20:2, (5,4):(4,1))".
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "tilewright/layout/swizzle.hpp"

namespace tilewright::explaining {

/// A layout as an expression may leave it: swizzle(offset + layout(i)).
struct Mapping {
    Layout layout;
    Swizzle swizzle = {};
    int64_t offset = 0;

    bool is_plain() const { return swizzle.bits == 0 && offset == 0; }
    int64_t operator()(const Tuple& coordinate) const;
};

/// Text that `evaluate` reads back: "Sw<3,3,3> o 16 + (8,64):(64,1)".
std::string to_string(const Mapping& mapping);

std::variant<int64_t, Mapping> evaluate(std::string_view expression);

/// An expression that must give a plain layout, or a tiler. An integer n is n:1.
Layout evaluate_layout(std::string_view expression);
Tiler evaluate_tiler(std::string_view expression);

}  // namespace tilewright::explaining
