"""The C++ headers and names that users may rely on, which cpp_surface.txt lists.

After adding one on purpose, run this file with Python to write the list again. Never remove one.
"""

import re
from itertools import pairwise
from pathlib import Path

HEADERS = Path(__file__).parents[1] / "include" / "tilewright"
LISTING = Path(__file__).with_name("cpp_surface.txt")

COMMENT, DIRECTIVE = r"//.*|/\*(?s:.*?)\*/", r"^#(?:\\\n|.)*|TILEWRIGHT_FOR_EACH\w+\(\w+\)"
LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"""
OPERATOR = r'operator(?:\(\)|""\w+|[^\w\s(]+| [\w ]+)'
TOKEN = re.compile(rf"({OPERATOR})|{COMMENT}|{DIRECTIVE}|{LITERAL}|(\w+|::|\S)", re.M)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
NOT_NAMES = {"alignas", "decltype", "requires", "__launch_bounds__", "explicit"}


def nest(tokens, closer=None):
    """Each bracket and its contents become one list, which starts with the bracket."""
    items = []
    for token in tokens:
        if token == closer:
            break
        items.append([token, *nest(tokens, CLOSERS[token])] if token in CLOSERS else token)
    return items


def is_group(item, bracket):
    return isinstance(item, list) and item[0] == bracket


def declarations(items):
    """The parts of a scope, each without its template arguments and parameters."""
    part, angles = [], 0
    for item in items:
        if item == "<" and "=" not in part:
            angles += 1
        elif angles:
            angles -= item == ">"
        elif item == ";":
            yield part
            part = []
        elif not (is_group(item, "[") and not part):
            part.append(item)
            has_body = "namespace" in part or any(is_group(each, "(") for each in part)
            ends_body = is_group(item, "{") and has_body and "=" not in part
            if ends_body or part in (["public", ":"], ["private", ":"], ["protected", ":"]):
                yield part
                part = []


def declared(part):
    """The function, or else the variables, types or enumerators: each comes before a mark."""
    starts = True
    for before, item in pairwise([*part, ","]):
        is_mark = isinstance(item, list) or item in ("=", ",")
        if starts and is_mark and isinstance(before, str) and before not in NOT_NAMES:
            if re.match(r"[A-Za-z_]", before):
                yield before
            if is_group(item, "("):
                return
            starts = False
        starts |= item == ","


def names_in(items, prefix="", is_public=True):
    for part in declarations(items):
        kind = next((word for word in part if word in ("enum", "struct", "class")), None)
        is_import = "using" in part and "=" not in part
        if part[1:] == [":"]:
            is_public = part[0] == "public"
        elif not is_public or is_import or part[:1] in ([], ["static_assert"], [","]):
            continue
        elif part[0] == "namespace":
            if "detail" not in part:
                yield from names_in(part[-1][1:], prefix)
        elif kind and is_group(part[-1], "{"):
            name = next(w for w in part if isinstance(w, str) and w[0].isupper())
            yield prefix + name
            body, inner = part[-1][1:], f"{prefix}{name}::"
            if kind == "enum":
                yield from (inner + enumerator for enumerator in declared(body))
            else:
                yield from names_in(body, inner, kind == "struct")
        elif not kind:
            yield from (prefix + name for name in declared(part))


def public_names(source):
    tokens = filter(None, map("".join, TOKEN.findall(source)))
    return set(names_in(nest(tokens)))


def surface():
    """The headers in kernels/ are not for users, though a few of their names are."""
    found = set()
    for path in HEADERS.rglob("*.*"):
        header = path.relative_to(HEADERS).as_posix()
        source = path.read_text()
        names = public_names(source)
        found |= names
        if (names or "namespace" not in source) and not header.startswith("kernels/"):
            found.add(f"<tilewright/{header}>")
    return found


def test_the_reader_finds_what_is_public():
    source = """
        namespace tilewright {
        namespace detail { int hidden(); }
        enum class Kind { first, second = 1 << 3 };  // int commented;
        template <class T = int> struct alignas(8) Box {
            Box(T v) : a{v}, b(v) {}
            [[nodiscard]] std::pair<T, T> both(int n = 1) const { return {a, b}; }
            bool operator<(const Box&) const = default;
            T a = {}, b;
        private:
            T secret;
        };
        using Bytes = Box<char>;
        inline constexpr int sizes[] = {1, 2};
        }
    """
    members = {f"Box::{name}" for name in ("Box", "both", "operator<", "a", "b")}
    assert (
        public_names(source)
        == {"Kind", "Kind::first", "Kind::second", "Box", "Bytes", "sizes"} | members
    )


def test_nothing_public_is_gone():
    assert set(LISTING.read_text().splitlines()) - surface() == set()


def test_nothing_is_public_by_accident():
    assert surface() - set(LISTING.read_text().splitlines()) == set()


if __name__ == "__main__":
    LISTING.write_text("".join(f"{name}\n" for name in sorted(surface())))
