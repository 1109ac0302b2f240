#include "inspect/describe.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "inspect/grid.hpp"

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
        row[first] = {join("T", thread, ":", value, span > 1 ? join("-", value + span - 1) : ""),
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
    return join(to_string(mapping), "\nsize ", size(mapping.layout),
                mapping.is_plain() ? join(", cosize ", cosize(mapping.layout)) : "", "\n");
}

constexpr int banks = 32;

/// `offsets` has a row of values for each thread.
bool moves_in_vectors(const std::vector<int64_t>& offsets, int values, int width) {
    if (values % width != 0) return false;
    for (size_t i = 0; i < offsets.size(); ++i) {
        const int64_t place = int64_t(i % width), first = offsets[i - place];
        if (first % width != 0 || offsets[i] != first + place) return false;
    }
    return true;
}

/// Adds the phase in which threads from `first_thread` on access these bytes.
void add_phase(BankConflicts& found, int first_thread, const std::vector<int64_t>& bytes) {
    // A wider vector is aligned, so its other words conflict just as its first one does.
    std::array<std::set<int64_t>, banks> words;
    for (const int64_t byte : bytes) words[byte / 4 % banks].insert(byte / 4);
    const auto busiest = std::max_element(words.begin(), words.end(),
                                          [](auto& a, auto& b) { return a.size() < b.size(); });
    const int ways = int(busiest->size());
    ++found.phases;
    found.passes += ways;
    if (ways <= found.ways) return;
    found.ways = ways;
    found.bank = int(busiest - words.begin());
    found.threads.clear();
    for (int lane = 0; lane < int(bytes.size()); ++lane) {
        if (busiest->count(bytes[lane] / 4)) found.threads.push_back(first_thread + lane);
    }
}

}  // namespace

BankConflicts bank_conflicts(const Mapping& access, int64_t element_bits) {
    TILEWRIGHT_CHECK(
        detail::is_power_of_two(element_bits) && element_bits >= 4 && element_bits <= 128,
        "give the size of an element in bits: 4, 8, 16, 32, 64 or 128");
    TILEWRIGHT_CHECK(size(access.layout.mode(0)) <= 1024 && size(access.layout) <= 1 << 18 &&
                         cosize(access.layout) + access.offset <= int64_t(1) << 32,
                     "an access is a (thread, value) layout of at most 1024 threads and 262144 "
                     "values in all, with offsets below 2^32");
    const int threads = int(size(access.layout.mode(0))),
              values = int(size(access.layout) / threads);
    std::vector<int64_t> offsets;
    for (int thread = 0; thread < threads; ++thread) {
        for (int value = 0; value < values; ++value)
            offsets.push_back(access(thread + threads * value));
    }
    int width = int(128 / element_bits);
    while (!moves_in_vectors(offsets, values, width)) width /= 2;

    BankConflicts found;
    found.vector_bytes = int(ceil_div(width * element_bits, 8));
    found.instructions = values / width;
    const int lanes = std::min(32, 4 * banks / found.vector_bytes);
    for (int value = 0; value < values; value += width) {
        for (int first = 0; first < threads; first += lanes) {
            std::vector<int64_t> bytes;
            for (int thread = first; thread < std::min(first + lanes, threads); ++thread) {
                bytes.push_back(offsets[thread * values + value] * element_bits / 8);
            }
            add_phase(found, first, bytes);
        }
    }
    return found;
}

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
        return Cell{join(offset), int(colour)};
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
        join(headline(access), "Each thread moves ", counted(conflicts.vector_bytes, "byte"),
             " at a time, in ", counted(conflicts.instructions, "instruction"), ".\n");
    summary += conflicts.ways == 1
                   ? "No bank conflicts.\n"
                   : join(conflicts.ways, "-way bank conflict: threads ", ranges(conflicts.threads),
                          " want different words of bank ", conflicts.bank, ". The access takes ",
                          conflicts.passes, " passes in place of ", conflicts.phases, ".\n");
    const int banks_per_vector = ceil_div(conflicts.vector_bytes, 4);
    const auto cell = [&](int64_t offset) {
        const int bank = int(offset * element_bits / 32 % 32);
        return Cell{join(bank), bank / banks_per_vector};
    };
    return {summary,
            {coordinate_grid("banks, with a row for each thread and a column for each value",
                             access, false, cell)}};
}

}  // namespace tilewright::explaining
