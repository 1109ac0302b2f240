// Step 1: a layout is a value that maps coordinates to offsets. This needs no GPU.
#include <iostream>

#include <tilewright/layout/algebra.hpp>
#include <tilewright/layout/print.hpp>

using namespace tilewright;

constexpr Layout matrix = "(4,8):(8,1)"_layout;  // 4 x 8, row-major
static_assert(matrix(2, 3) == 19);

// ((row, column) within a tile, (row, column) of the tile)
constexpr Layout tiles = zipped_divide(matrix, {2, 4});
static_assert(tiles == "((2,4),(2,2)):((8,1),(16,4))"_layout);

int main() {
    std::cout << to_string(matrix) << " in 2 x 4 tiles is " << to_string(tiles) << '\n';
    for (int tile = 0; tile < 4; ++tile) {
        std::cout << "tile " << tile << ':';
        // This is how a kernel evaluates a layout: it compiles to shifts and masks.
        for (int element = 0; element < 8; ++element) std::cout << ' ' << at<tiles>(element, tile);
        std::cout << '\n';
    }

    // The same functions work at run time, where a refusal is an exception.
    try {
        composition(parse_layout("(4,6):(1,8)"), Layout(6, 1));
    } catch (const Error& error) {
        std::cout << error.what() << '\n';
    }
}
