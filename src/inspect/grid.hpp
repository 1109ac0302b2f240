// What reports are made of: tables of coloured cells, as text and as SVG, and words.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>
#include "base/text.hpp"

namespace tilewright::explaining {

struct Cell {
    std::string label;
    int colour = -1;  ///< any number, of which near ones look different; -1 for none
    int span = 1;     ///< columns; the cells that it covers have 0
    bool marked = false;
};

struct Grid {
    std::string title;
    std::vector<std::string> row_labels, column_labels;
    std::vector<std::vector<Cell>> rows;
};

/// The most rows, and the most columns, that a picture has.
inline constexpr int largest_picture = 128;

/// A grid with numbered rows and columns. Of a large one it keeps the top left corner.
Grid numbered_grid(const std::string& title, int64_t rows, int64_t columns,
                   const std::function<Cell(int row, int column)>& cell);

/// As many rows and columns as suit a terminal. `colour` adds ANSI codes.
std::string to_text(const Grid& grid, bool colour);

/// One picture with the grids side by side, and below one another when a line is full.
std::string to_svg(const std::vector<Grid>& grids);

/// What a command has to say.
struct Report {
    std::string summary;
    std::vector<Grid> grids;
    bool grids_in_text = true;

    std::string text(bool colour) const;
};

using detail::fail, detail::join, detail::listed;

/// "1 warp", "8 warps".
inline std::string counted(int64_t count, const char* noun) {
    return join(count, " ", noun, count == 1 ? "" : "s");
}

/// "0-7, 32-39, 64", in the order given, with the middle of a long list left out.
inline std::string ranges(const std::vector<int>& numbers) {
    constexpr int most = 16;
    std::vector<std::string> runs;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
        runs.push_back(last == first ? join(numbers[first])
                                     : join(numbers[first], "-", numbers[last]));
    }
    if (runs.size() > most) {
        runs.erase(runs.begin() + most / 2, runs.end() - 2);
        runs[most / 2] = "...";
    }
    return listed(runs, ", ");
}

}  // namespace tilewright::explaining
