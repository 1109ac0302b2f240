// Reads and evaluates expressions of layouts.
#include "inspect/describe.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "inspect/grid.hpp"
#include "tilewright/layout/algebra.hpp"
#include "tilewright/layout/print.hpp"
#include "tilewright/target/parse.hpp"

namespace tilewright::explaining {
namespace {

constexpr size_t longest_expression = 10000;
constexpr int deepest_call = 32;

/// A value of an expression, which each operation reads as the sort of argument that it needs.
struct Value {
    std::variant<Tuple, Mapping, Tiler, Swizzle, Major> held;

    template <class T>
    const T* as() const {
        return std::get_if<T>(&held);
    }

    template <class T>
    const T& expect(const char* what) const {
        if (!as<T>()) fail("expected ", what, ", not ", text());
        return *as<T>();
    }

    std::string text() const {
        if (as<Tuple>()) return to_string(*as<Tuple>());
        if (as<Mapping>()) return to_string(*as<Mapping>());
        if (as<Tiler>()) return to_string(*as<Tiler>());
        if (as<Major>()) return *as<Major>() == Major::k ? "K" : "MN";
        return join("Sw<", as<Swizzle>()->bits, ",", as<Swizzle>()->base, ",", as<Swizzle>()->shift,
                    ">");
    }

    bool is_integer() const {
        return as<Tuple>() && as<Tuple>()->tree.is_leaf() && *as<Tuple>() != Tuple::all();
    }

    int64_t integer() const {
        if (!is_integer()) throw Error("expected an integer, not " + text());
        return as<Tuple>()->tree.leaves[0].extent;
    }

    const Tuple& tuple() const { return expect<Tuple>("a tuple such as (4,8)"); }

    Mapping mapping() const {
        if (as<Tuple>()) return {column_major(tuple())};
        return expect<Mapping>("a layout such as (4,8):(8,1)");
    }

    Layout layout() const {
        const Mapping found = mapping();
        if (!found.is_plain()) throw Error("expected no swizzle or offset in " + text());
        return found.layout;
    }

    Tiler tiler() const {
        if (as<Tuple>()) return Tiler(detail::NotationReader::shape_as_tiler(tuple().tree));
        return as<Tiler>() ? *as<Tiler>() : Tiler(layout());
    }
};

using Arguments = std::vector<Value>;

Value plain(const Layout& layout) { return {Mapping{layout}}; }

/// `layout` behind the swizzle and offset of the first argument.
Value rewrapped(const Arguments& in, const Layout& layout) {
    Mapping result = in[0].mapping();
    result.layout = layout;
    return {result};
}

Layout inner(const Arguments& in) { return in[0].mapping().layout; }

template <Layout (*operation)(const Layout&)>
Value reshaping(const Arguments& in) {
    return rewrapped(in, operation(inner(in)));
}

template <Layout (*operation)(const Layout&, const Tiler&)>
Value tiling(const Arguments& in) {
    return rewrapped(in, operation(inner(in), in[1].tiler()));
}

Value swizzled(const Swizzle& swizzle, const Value& operand) {
    Mapping result = operand.mapping();
    TILEWRIGHT_CHECK(result.swizzle.bits == 0, "a layout can have only one swizzle");
    result.swizzle = swizzle;
    return {result};
}

Value shifted(int64_t offset, Mapping mapping) {
    mapping.offset = detail::checked_sum(mapping.offset, offset);
    detail::checked_sum(mapping.offset, cosize(mapping.layout));
    return {mapping};
}

Value sliced(const Arguments& in) {
    // CuTe puts the coordinate first, and the C++ function puts it last.
    const bool coordinate_first = in[0].as<Tuple>() && in[1].as<Mapping>();
    Mapping result = in[coordinate_first].mapping();
    const Slice part = slice(result.layout, in[!coordinate_first].tuple());
    result.layout = part.layout;
    return shifted(part.offset, result);
}

Value joined(const Arguments& in) {
    const bool shapes = in.size() == 2 && in[0].as<Tuple>() && in[1].as<Tuple>();
    if (shapes) return plain(Layout(in[0].tuple(), in[1].tuple()));
    if (in.size() == 1 && in[0].as<Tuple>()) return plain(in[0].layout());
    detail::Tree modes;
    for (const Value& mode : in) modes.push(mode.layout().tree);
    return plain(Layout(modes.wrap()));
}

/// The canonical tile, with its swizzle of bytes turned into one of elements.
Value canonical_tile(const Arguments& in) {
    const int64_t width = in[0].integer(), bits = std::min<int64_t>(in[2].integer(), 128);
    TILEWRIGHT_CHECK(detail::is_power_of_two(width) && width >= 16 && width <= 128,
                     "the swizzle's width is 32, 64 or 128 bytes, or 16 for none");
    const SharedLayout tile =
        shared_tile(SwizzleMode(width), in[1].expect<Major>("K or MN"), int(bits), in[3].tuple(),
                    in.size() > 4 ? in[4].tuple() : Tuple(0));
    Swizzle swizzle = detail::byte_swizzle(tile.mode);
    swizzle.base += 3 - std::countr_zero(uint64_t(bits));
    return {Mapping{tile.layout, swizzle}};
}

struct Operation {
    const char* name;
    const char* parameters;
    size_t fewest, most;
    Value (*apply)(const Arguments&);
};

// clang-format off
using In = const Arguments&;
constexpr Operation operations[] = {
    {"size", "layout", 1, 1, [](In in) { return Value{Tuple(size(inner(in)))}; }},
    {"cosize", "layout", 1, 1, [](In in) { return Value{Tuple(cosize(in[0].layout()))}; }},
    {"rank", "layout", 1, 1, [](In in) { return Value{Tuple(rank(inner(in)))}; }},
    {"mode", "layout, index", 2, 2, [](In in) {
        return rewrapped(in, inner(in).mode(int(std::min<int64_t>(in[1].integer(), detail::max_leaves)))); }},
    {"crd2idx", "coordinate, layout", 2, 2, [](In in) {
        return Value{Tuple(in[1].mapping()(in[0].tuple()))}; }},
    {"slice", "layout, coordinate with _", 2, 2, sliced},
    {"make_layout", "modes...", 1, detail::max_leaves, joined},
    {"row_major", "shape", 1, 1, [](In in) { return plain(row_major(in[0].tuple())); }},
    {"column_major", "shape", 1, 1, [](In in) { return plain(column_major(in[0].tuple())); }},
    {"ordered_layout", "shape, order", 2, 2, [](In in) {
        return plain(ordered_layout(in[0].tuple(), in[1].tuple())); }},
    {"flatten", "layout", 1, 1, reshaping<flatten>},
    {"filter", "layout", 1, 1, reshaping<filter>},
    {"coalesce", "layout[, profile]", 1, 2, [](In in) {
        return rewrapped(in, coalesce(inner(in), in.size() > 1 ? in[1].tuple() : Tuple(1))); }},
    {"complement", "layout[, size]", 1, 2, [](In in) {
        const Layout layout = in[0].layout();
        return plain(complement(layout, in.size() > 1 ? in[1].integer() : cosize(layout))); }},
    {"composition", "layout or swizzle, tiler", 2, 2, [](In in) {
        return in[0].as<Swizzle>() ? swizzled(*in[0].as<Swizzle>(), in[1]) : tiling<composition>(in); }},
    {"logical_divide", "layout, tiler", 2, 2, tiling<logical_divide>},
    {"zipped_divide", "layout, tiler", 2, 2, tiling<zipped_divide>},
    {"tiled_divide", "layout, tiler", 2, 2, tiling<tiled_divide>},
    {"flat_divide", "layout, tiler", 2, 2, tiling<flat_divide>},
    {"logical_product", "layout, tiler", 2, 2, tiling<logical_product>},
    {"zipped_product", "layout, tiler", 2, 2, tiling<zipped_product>},
    {"tiled_product", "layout, tiler", 2, 2, tiling<tiled_product>},
    {"blocked_product", "layout, layout", 2, 2, [](In in) {
        return rewrapped(in, blocked_product(inner(in), in[1].layout())); }},
    {"raked_product", "layout, layout", 2, 2, [](In in) {
        return rewrapped(in, raked_product(inner(in), in[1].layout())); }},
    {"tile_to_shape", "layout, shape[, order]", 2, 3, [](In in) {
        return rewrapped(in, tile_to_shape(inner(in), in[1].tuple(), in.size() > 2 ? in[2].tuple() : Tuple(0))); }},
    {"upcast", "layout, factor", 2, 2, [](In in) { return plain(upcast(in[0].layout(), in[1].integer())); }},
    {"downcast", "layout, factor", 2, 2, [](In in) { return plain(downcast(in[0].layout(), in[1].integer())); }},
    {"right_inverse", "layout", 1, 1, [](In in) { return plain(right_inverse(in[0].layout())); }},
    {"left_inverse", "layout", 1, 1, [](In in) { return plain(left_inverse(in[0].layout())); }},
    {"max_common_vector", "layout, layout", 2, 2, [](In in) {
        return Value{Tuple(max_common_vector(in[0].layout(), in[1].layout()))}; }},
    {"shared_tile", "swizzle bytes, K or MN, element bits, shape[, order]", 4, 5, canonical_tile},
};
// clang-format on

Value call(const Operation& operation, const Arguments& arguments) {
    if (arguments.size() < operation.fewest || arguments.size() > operation.most) {
        fail("write ", operation.name, "(", operation.parameters, ")");
    }
    try {
        return operation.apply(arguments);
    } catch (const Error& error) {
        std::vector<std::string> texts;
        for (const Value& argument : arguments) texts.push_back(argument.text());
        fail(operation.name, "(", listed(texts, ", "), "): ", error.what());
    }
}

class Parser {
public:
    explicit Parser(std::string_view text) : text_(text), reader_{detail::span(text)} {
        TILEWRIGHT_CHECK(text.size() <= longest_expression,
                         "an expression has at most 10000 characters");
    }

    Value whole() {
        const Value result = value(0);
        reader_.expect_end();
        check();
        return result;
    }

private:
    void check() const {
        if (!reader_.mistake) return;
        fail(reader_.mistake, " at character ", reader_.rest.begin - text_.data() + 1, " of ",
             detail::quoted(text_));
    }

    void expect(bool condition, const char* why) {
        reader_.expect(condition, why);
        check();
    }

    Value value(int depth) {
        expect(depth < deepest_call, "an expression nests at most 32 deep");
        const Value left = primary(depth);
        const bool swizzle = left.as<Swizzle>();
        // CuTe prints an offset between two compositions: Sw<3,3,3> o _0 o (8,64):(64,1).
        if ((swizzle || left.is_integer()) &&
            (reader_.take("o") || (!swizzle && reader_.take("+")))) {
            const Value right = value(depth + 1);
            if (swizzle) return swizzled(*left.as<Swizzle>(), right);
            expect(right.as<Mapping>() && right.as<Mapping>()->swizzle.bits == 0,
                   "an offset must be followed by a shape:stride");
            return shifted(left.integer(), right.mapping());
        }
        return left;
    }

    Value primary(int depth) {
        if (reader_.take("<")) {
            detail::Tree entries;
            for (const Value& entry : list(">", depth)) entries.push(entry.tiler().tree);
            return {Tiler(entries.wrap_as_list())};
        }
        if (const std::string name = word(); !name.empty()) return named(name, depth);
        const detail::Tree shape = reader_.tuple();
        const bool has_stride = reader_.take(":");
        const detail::Tree tree = has_stride ? reader_.with_stride(shape) : shape;
        check();
        return has_stride ? plain(Layout(tree)) : Value{Tuple(tree)};
    }

    /// A name in lower case, or nothing.
    std::string word() {
        std::string name;
        for (detail::Span& rest = reader_.rest; !rest.empty(); ++rest.begin) {
            const char c = detail::lower(*rest.begin);
            const bool continues = !name.empty() && (c == '_' || c == '-' || detail::is_digit(c));
            if ((c < 'a' || c > 'z') && !continues) break;
            name += c == '-' ? '_' : c;
        }
        return name;
    }

    Value named(const std::string& name, int depth) {
        if (name == "k" || name == "mn") return {name == "k" ? Major::k : Major::mn};
        if (name == "sw" || name == "swizzle") return swizzle();
        std::vector<std::string> names;
        for (const Operation& operation : operations) {
            names.emplace_back(operation.name);
            if (name != operation.name) continue;
            expect(reader_.take("("), "expected '('");
            return call(operation, list(")", depth));
        }
        fail("unknown operation ", detail::quoted(name), "; there are ", listed(names, ", "),
             " and swizzle");
    }

    Value swizzle() {
        constexpr const char* form = "write a swizzle as Sw<bits,base,shift>";
        const bool angle = reader_.take("<");
        expect(angle || reader_.take("("), form);
        int64_t numbers[3] = {};
        for (int i = 0; i < 3; ++i) {
            const int64_t sign = reader_.take("-") ? -1 : 1;
            const Value number{Tuple(reader_.tuple())};
            expect(number.is_integer() && reader_.take(i < 2 ? "," : angle ? ">" : ")"), form);
            numbers[i] = sign * number.integer();
        }
        return {Swizzle(numbers[0], numbers[1], numbers[2])};
    }

    Arguments list(const char* closer, int depth) {
        Arguments values;
        for (bool comma = true; !reader_.take(closer); comma = reader_.take(",")) {
            expect(comma, "expected ',' or the closing bracket");
            values.push_back(value(depth + 1));
        }
        return values;
    }

    std::string_view text_;
    detail::NotationReader reader_;
};

}  // namespace

int64_t Mapping::operator()(const Tuple& coordinate) const {
    return swizzle(offset + layout(coordinate));
}

std::string to_string(const Mapping& mapping) {
    return join(mapping.swizzle.bits ? Value{mapping.swizzle}.text() + " o " : "",
                mapping.offset ? join(mapping.offset, " + ") : "", to_string(mapping.layout));
}

std::variant<int64_t, Mapping> evaluate(std::string_view expression) {
    const Value result = Parser(expression).whole();
    if (result.is_integer()) return result.integer();
    if (!result.as<Swizzle>()) return result.mapping();
    // A swizzle alone is shown over one period.
    const auto [bits, base, shift] = *result.as<Swizzle>();
    const int64_t columns = int64_t(1) << (base + std::abs(shift));
    return Mapping{row_major({int64_t(1) << bits, columns}), *result.as<Swizzle>()};
}

Layout evaluate_layout(std::string_view expression) { return Parser(expression).whole().layout(); }

Tiler evaluate_tiler(std::string_view expression) { return Parser(expression).whole().tiler(); }

}  // namespace tilewright::explaining
