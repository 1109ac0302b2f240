// Layouts, tuples and tilers from text: "(4,8):(8,1)"_layout and "<4,_,8:2>"_tiler.
#pragma once

#include "tilewright/layout/layout.hpp"
#include "tilewright/target/text.hpp"

namespace tilewright {
namespace detail {

/// Reads the notation. It records the first mistake and does not throw, so that a literal can
/// turn the mistake into a static_assert.
struct NotationReader {
    Span rest;
    const char* mistake = nullptr;

    TILEWRIGHT_CONSTEXPR bool take(const char* token) {
        skip_spaces();
        return !mistake && rest.take(token);
    }

    TILEWRIGHT_CONSTEXPR void skip_spaces() {
        while (!rest.empty() && is_space(*rest.begin)) ++rest.begin;
    }

    TILEWRIGHT_CONSTEXPR void expect(bool condition, const char* why) {
        if (!condition && !mistake) mistake = why;
    }

    TILEWRIGHT_CONSTEXPR void expect_end() {
        skip_spaces();
        expect(rest.empty(), "expected the end of the text");
    }

    /// Integers and `_` in round or square brackets. CuTe prints a constant 4 as _4.
    TILEWRIGHT_CONSTEXPR Tree tuple(int depth = 0) {
        if (take("(")) return entries(")", depth);
        if (take("[")) return entries("]", depth);
        expect(!take("-"), "extents, strides and coordinates cannot be negative");
        const bool underscore = take("_");
        const bool number = !rest.empty() && is_digit(*rest.begin);
        expect(number || underscore, "expected a number or '('");
        const int64_t value = number && !mistake ? rest.take_number() : wildcard;
        expect(!number || value >= 0, "overflow: a number is at most 2^62");
        return Tree().push(Leaf{value});
    }

    /// The layout with this shape and the stride that comes next.
    TILEWRIGHT_CONSTEXPR Tree with_stride(const Tree& shape) {
        const Tree stride = tuple();
        expect(shape.nests_like(stride), "shape and stride must nest the same way");
        for (const Leaf& leaf : shape) expect(leaf.extent > 0, "every extent must be at least 1");
        for (const Leaf& leaf : stride) expect(leaf.extent >= 0, "every stride must be a number");
        return mistake ? Layout().tree : Layout(Tuple(shape), Tuple(stride)).tree;
    }

    /// shape:stride, or a shape alone, which is column-major.
    TILEWRIGHT_CONSTEXPR Tree layout() {
        const Tree shape = tuple();
        if (take(":")) return with_stride(shape);
        for (const Leaf& leaf : shape) expect(leaf.extent > 0, "every extent must be at least 1");
        return mistake ? Layout().tree : column_major(Tuple(shape)).tree;
    }

    TILEWRIGHT_CONSTEXPR Tree tiler(int depth = 0) {
        if (take("<")) return entries(">", depth);
        const Tree shape = tuple();
        if (take(":")) return with_stride(shape);
        for (const Leaf& leaf : shape) expect(leaf.extent != 0, "every extent must be at least 1");
        return shape_as_tiler(shape);
    }

    /// A shape tiles mode by mode, as in CuTe: (4,8) is <4:1,8:1>.
    static TILEWRIGHT_CONSTEXPR Tree shape_as_tiler(Tree shape) {
        int level = 0;
        for (Leaf& leaf : shape) {
            leaf.stride = leaf.extent == wildcard ? 0 : 1;
            leaf.lists = level + leaf.opens;
            level += leaf.opens - leaf.closes;
        }
        return shape;
    }

private:
    TILEWRIGHT_CONSTEXPR Tree entries(const char* closer, int depth) {
        const bool list = *closer == '>';
        Tree siblings;
        expect(depth < max_nesting, "brackets nest at most 8 deep");
        while (!mistake) {
            const Tree entry = list ? tiler(depth + 1) : tuple(depth + 1);
            expect(siblings.count + entry.count <= max_leaves, "a layout has at most 32 leaves");
            if (mistake) break;
            siblings.push(entry);
            const bool comma = take(",");
            if (take(closer)) return list ? siblings.wrap_as_list() : siblings.wrap();
            expect(comma, "expected ',' or the closing bracket");
        }
        return Layout().tree;
    }
};

struct Parsed {
    Tree tree;
    const char* mistake;
};

TILEWRIGHT_CONSTEXPR Parsed parse_notation(Span text, bool as_tiler) {
    NotationReader reader{text};
    const Tree tree = as_tiler ? reader.tiler() : reader.layout();
    reader.expect_end();
    return {tree, reader.mistake};
}

template <Literal text, bool as_tiler>
inline constexpr Parsed parsed = parse_notation(text.chars, as_tiler);

}  // namespace detail

TILEWRIGHT_CONSTEXPR Layout parse_layout(const char* text) {
    const detail::Parsed parsed = detail::parse_notation(text, false);
    TILEWRIGHT_CHECK(!parsed.mistake, parsed.mistake);
    return Layout(parsed.tree);
}

inline namespace literals {

template <detail::Literal text>
TILEWRIGHT_CONSTEXPR Layout operator""_layout() {
    static_assert(!detail::parsed<text, false>.mistake,
                  "write a layout as shape:stride, both nested the same way, like (4,(2,3)):"
                  "(2,(1,8)), with extents from 1, strides from 0, and at most 32 leaves");
    constexpr Layout layout(detail::parsed<text, false>.tree);
    return layout;
}

template <detail::Literal text>
TILEWRIGHT_CONSTEXPR Tiler operator""_tiler() {
    static_assert(!detail::parsed<text, true>.mistake,
                  "write a tiler as a list of integers, layouts and _, like <4,_,(2,2):(1,4)>");
    constexpr Tiler tiler(detail::parsed<text, true>.tree);
    return tiler;
}

}  // namespace literals
}  // namespace tilewright
