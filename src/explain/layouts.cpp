#include "explain/layouts.hpp"

#include <algorithm>

#include "explain/words.hpp"

namespace tilewright::explaining {
namespace {

struct Owner {
    int thread = -1;
    int value = 0;
};

/// Cells for the owners of one row.
void merge_runs(const Owner* owners, const OwnerStyle& style, std::vector<Cell>& row) {
    for (int first = 0, span = 1; first < int(row.size()); first += span) {
        const auto [thread, value] = owners[first];
        span = 1;
        if (thread < 0) continue;
        while (first + span < int(row.size()) && owners[first + span].thread == thread &&
               owners[first + span].value == value + span) {
            row[first + span++].span = 0;
        }
        row[first] = {cat("T", thread, ":", value, span > 1 ? cat("-", value + span - 1) : ""),
                      thread / style.threads_per_colour, span, thread == style.marked_thread};
    }
}

/// A grid with a cell for each coordinate.
Grid coordinate_grid(const std::string& title, const Mapping& mapping, bool one_row,
                     const std::function<Cell(int64_t offset)>& cell) {
    const int64_t rows = one_row ? 1 : size(mapping.layout.mode(0));
    return numbered_grid(title, rows, size(mapping.layout) / rows,
                         [&](int row, int column) { return cell(mapping(row + rows * column)); });
}

std::string headline(const Mapping& mapping) {
    return cat(to_string(mapping), "\nsize ", size(mapping.layout),
               mapping.is_plain() ? cat(", cosize ", cosize(mapping.layout)) : "", "\n");
}

}  // namespace

Grid owner_grid(const std::string& title, const Partition& partition, const OwnerStyle& style) {
    Grid grid =
        numbered_grid(title, partition.rows, partition.columns, [](int, int) { return Cell{}; });
    std::vector<Owner> owners(largest_picture * largest_picture);
    const detail::Tree threads = partition.layout.tree.mode(0),
                       values = partition.layout.tree.mode(1);
    const int value_count = partition.values();
    // Downwards, so that the lowest thread and value are written last.
    for (int thread = partition.threads() - 1; thread >= 0; --thread) {
        const int64_t start = detail::value_at(threads, thread);
        for (int value = value_count - 1; value >= 0; --value) {
            const int64_t index = start + detail::value_at(values, value);
            const int64_t row = index % partition.rows, column = index / partition.rows;
            if (row >= largest_picture || column >= largest_picture) continue;
            Owner& owner = owners[row * largest_picture + column];
            if (owner.thread < 0 || owner.thread != style.marked_thread) owner = {thread, value};
        }
    }
    for (size_t r = 0; r < grid.rows.size(); ++r) {
        merge_runs(&owners[r * largest_picture], style, grid.rows[r]);
    }
    return grid;
}

Report describe_layout(const Mapping& mapping) {
    // A colour for each unit that a swizzle moves, or else for each eighth of the offsets.
    const Swizzle& swizzle = mapping.swizzle;
    const int64_t band = ceil_div(cosize(mapping.layout), 8);
    const auto cell = [&](int64_t offset) {
        const int64_t colour = swizzle.bits
                                   ? (offset >> swizzle.base) % (int64_t(1) << swizzle.bits)
                                   : (offset - mapping.offset) / band;
        return Cell{cat(offset), int(colour)};
    };
    return {headline(mapping),
            {coordinate_grid(to_string(mapping), mapping, rank(mapping.layout) == 1, cell)}};
}

Report describe_thread_values(const Mapping& mapping, int64_t rows) {
    const Layout& layout = mapping.layout;
    TILEWRIGHT_CHECK(
        mapping.is_plain() && rank(layout) == 2,
        "a thread-value layout has two modes, (thread, value), and no swizzle or offset");
    TILEWRIGHT_CHECK(rows >= 1 && std::max({rows, size(layout), cosize(layout)}) <= 1 << 22,
                     "a thread-value map needs at least 1 row, and at most 4194304 elements");
    const Partition partition{layout, int(rows), int(ceil_div(cosize(layout), rows))};
    return {headline(mapping), {owner_grid("thread:value of " + to_string(mapping), partition)}};
}

Report describe_banks(const Mapping& access, int64_t element_bits, const BankConflicts& conflicts) {
    std::string summary =
        cat(headline(access), "Each thread moves ", counted(conflicts.vector_bytes, "byte"),
            " at a time, in ", counted(conflicts.instructions, "instruction"), ".\n");
    summary += conflicts.ways == 1
                   ? "No bank conflicts.\n"
                   : cat(conflicts.ways, "-way bank conflict: threads ", ranges(conflicts.threads),
                         " want different words of bank ", conflicts.bank, ". The access takes ",
                         conflicts.passes, " passes in place of ", conflicts.phases, ".\n");
    const int banks_per_vector = ceil_div(conflicts.vector_bytes, 4);
    const auto cell = [&](int64_t offset) {
        const int bank = int(offset * element_bits / 32 % 32);
        return Cell{cat(bank), bank / banks_per_vector};
    };
    return {summary,
            {coordinate_grid("banks, with a row for each thread and a column for each value",
                             access, false, cell)}};
}

}  // namespace tilewright::explaining
