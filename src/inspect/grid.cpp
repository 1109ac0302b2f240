#include "inspect/grid.hpp"

#include <algorithm>

namespace tilewright::explaining {
namespace {

struct Colour {
    const char* svg;
    int ansi;
};

// Light enough for black text. An odd count keeps the usual strides of 4, 8 and 32 apart.
constexpr Colour palette[] = {{"#a6cbf5", 153}, {"#fbc9a0", 223}, {"#b3e2b0", 151},
                              {"#f5b0b7", 217}, {"#d3c1f0", 183}, {"#f6eb9e", 229},
                              {"#a5e3e0", 159}, {"#f4bfe3", 225}, {"#d5d2b4", 187}};

const Colour& shade(const Cell& cell) { return palette[cell.colour % std::size(palette)]; }

int widest(const std::vector<std::string>& labels) {
    size_t width = 0;
    for (const std::string& label : labels) width = std::max(width, label.size());
    return int(width);
}

/// The width of a column, for labels whose characters are `each` wide and which need `gap` more.
int column_width(const Grid& grid, int each, int gap) {
    int width = 1;
    for (const auto& row : grid.rows) {
        for (const Cell& cell : row) {
            if (cell.span == 0) continue;
            width = std::max(width, ceil_div(int(cell.label.size()) * each + gap, cell.span));
        }
    }
    return width;
}

std::string aligned(const std::string& text, int width, bool right) {
    const std::string padding(std::max(width - int(text.size()), 0), ' ');
    return right ? padding + text : text + padding;
}

std::string escaped(const std::string& text) {
    std::string safe;
    for (const char c : text) {
        safe += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
    }
    return safe;
}

/// One grid as SVG elements.
class Drawing {
public:
    explicit Drawing(const Grid& grid) {
        const int cell_width = std::max(column_width(grid, character, 6), 12);
        const int left = margin + character * widest(grid.row_labels) + 6;
        label(margin, height_ + 12, grid.title, R"( text-anchor="start" font-weight="bold")");
        width_ = std::max(width_, 2 * margin + character * int(grid.title.size()));
        height_ += line;
        draw_column_labels(grid, left, cell_width);
        std::string marks;
        for (size_t r = 0; r < grid.rows.size(); ++r, height_ += line) {
            label(left - 5, height_ + baseline, grid.row_labels[r],
                  R"( text-anchor="end" fill="#555")");
            int x = left - cell_width;
            for (const Cell& cell : grid.rows[r]) {
                x += cell_width;
                if (cell.span == 0) continue;
                const int width = cell_width * cell.span;
                const std::string box = join("<rect x=\"", x, "\" y=\"", height_, "\" width=\"",
                                             width, "\" height=\"", line, "\" fill=\"");
                body_ += join(box, cell.colour < 0 ? "#f2f2f2" : shade(cell).svg,
                              "\" stroke=\"#fff\"/>");
                if (cell.marked)
                    marks += join(box, "none\" stroke=\"#000\" stroke-width=\"1.5\"/>");
                if (!cell.label.empty()) label(x + width / 2, height_ + baseline, cell.label);
            }
            body_ += '\n';
        }
        body_ += marks;
        width_ = std::max(width_, left + cell_width * int(grid.column_labels.size()) + margin);
        height_ += margin;
    }

    int width() const { return width_; }
    int height() const { return height_; }
    const std::string& body() const { return body_; }

private:
    static constexpr int character = 7, line = 18, baseline = 13, margin = 12;

    /// Labels too wide for their columns are thinned out to every 2nd, 4th and so on.
    void draw_column_labels(const Grid& grid, int left, int cell_width) {
        int every = 1;
        while (every * cell_width < character * widest(grid.column_labels) + 4) every *= 2;
        for (int c = 0; c < int(grid.column_labels.size()); c += every) {
            label(left + c * cell_width + cell_width / 2, height_ + baseline, grid.column_labels[c],
                  R"( fill="#555")");
        }
        height_ += line;
    }

    void label(int x, int y, const std::string& text, const char* style = "") {
        body_ += join("<text x=\"", x, "\" y=\"", y, "\"", style, ">", escaped(text), "</text>");
    }

    std::string body_;
    int width_ = 2 * margin, height_ = margin;
};

}  // namespace

Grid numbered_grid(const std::string& title, int64_t rows, int64_t columns,
                   const std::function<Cell(int, int)>& cell) {
    const int shown_rows = int(std::min<int64_t>(rows, largest_picture));
    const int shown_columns = int(std::min<int64_t>(columns, largest_picture));
    Grid grid;
    grid.title = title;
    if (shown_rows < rows || shown_columns < columns) {
        grid.title += join(" (the first ", shown_rows, " x ", shown_columns, " of ", rows, " x ",
                           columns, ")");
    }
    for (int c = 0; c < shown_columns; ++c) grid.column_labels.push_back(join(c));
    for (int r = 0; r < shown_rows; ++r) {
        grid.row_labels.push_back(join(r));
        grid.rows.emplace_back();
        for (int c = 0; c < shown_columns; ++c) grid.rows.back().push_back(cell(r, c));
    }
    return grid;
}

std::string to_text(const Grid& grid, bool colour) {
    constexpr int most_rows = 32, most_characters = 130;
    const int width = std::max(column_width(grid, 1, 1), 2), left = widest(grid.row_labels) + 1;
    const int rows = std::min(int(grid.rows.size()), most_rows);
    const int columns =
        std::min(int(grid.column_labels.size()), std::max(most_characters / width, 1));
    const auto end_line = [](std::string& text) {
        text.erase(text.find_last_not_of(' ') + 1);
        text += '\n';
    };

    int every = 1;
    while (every * width <= widest(grid.column_labels)) every *= 2;
    std::string text = grid.title + '\n' + std::string(left + 1, ' ');
    for (int c = 0; c < columns; c += every) {
        text += aligned(aligned(grid.column_labels[c], width, true), every * width, false);
    }
    end_line(text);
    for (int r = 0; r < rows; ++r) {
        text += aligned(grid.row_labels[r], left - 1, true) + " |";
        for (int c = 0; c < columns; ++c) {
            const Cell& cell = grid.rows[r][c];
            if (cell.span == 0) continue;
            const std::string label = aligned(" " + cell.label, width * cell.span, cell.span == 1);
            const bool painted = colour && cell.colour >= 0;
            text += painted ? join("\033[30;48;5;", shade(cell).ansi, cell.marked ? ";1;4m" : "m",
                                   label, "\033[0m")
                            : label;
        }
        end_line(text);
    }
    if (rows < int(grid.rows.size()) || columns < int(grid.column_labels.size())) {
        text += join("(", rows, " rows and ", columns, " columns shown; the SVG has more)\n");
    }
    return text;
}

std::string to_svg(const std::vector<Grid>& grids) {
    constexpr int page_width = 1300;
    std::string body;
    int x = 0, y = 0, width = 0, height = 0;
    for (const Grid& grid : grids) {
        const Drawing drawing(grid);
        if (x + drawing.width() > page_width) x = 0, y = height;
        body += join("<g transform=\"translate(", x, " ", y, ")\">\n", drawing.body(), "</g>\n");
        x += drawing.width();
        width = std::max(width, x);
        height = std::max(height, y + drawing.height());
    }
    return join(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", width, R"(" height=")",
                height, R"(" viewBox="0 0 )", width, " ", height,
                R"(" font-family="monospace" font-size="11" text-anchor="middle">)",
                R"(<rect width="100%" height="100%" fill="#fff"/>)", "\n", body, "</svg>\n");
}

std::string Report::text(bool colour) const {
    std::string all = summary;
    for (const Grid& grid : grids) {
        if (grids_in_text) all += '\n' + to_text(grid, colour);
    }
    return all;
}

}  // namespace tilewright::explaining
