#include "inspect/describe.hpp"

#include <iomanip>
#include <set>

#include "inspect/grid.hpp"
#include "tilewright/atom/descriptor.hpp"
#include "tilewright/layout/print.hpp"

namespace tilewright::explaining {

using namespace detail;

namespace {

constexpr int64_t most_elements = 1 << 20;

struct OperandNames {
    const char* operand;
    const char* down;
    const char* across;
};

OperandNames names_of(const MmaAtom& atom, MmaOperand operand) {
    if (operand == MmaOperand::a && atom.sparse()) return {"A", "m", "kept column"};
    constexpr OperandNames table[] = {{"A", "m", "k"},
                                      {"B", "n", "k"},
                                      {"C", "m", "n"},
                                      {"A scales", "m", "scale column"},
                                      {"B scales", "n", "scale column"},
                                      {"Metadata words", "row", "column"}};
    return table[int(operand)];
}

Storage storage_of(const MmaAtom& atom, MmaOperand operand) {
    if (operand == MmaOperand::a) return atom.a_storage;
    return operand == MmaOperand::b ? atom.b_storage() : atom.c_storage();
}

/// Who runs one atom.
const char* issuer_of(const MmaAtom& atom) {
    if (atom.instruction() == MmaInstruction::mma_sync) return "warp";
    if (atom.instruction() == MmaInstruction::wgmma) return "warpgroup";
    return atom.cta_group == 2 ? "pair of blocks" : "block";
}

std::string shape_text(Mnk shape) { return join(shape.m, "x", shape.n, "x", shape.k); }

std::vector<RowColumn> elements(const Partition& partition, int thread) {
    std::vector<RowColumn> places(partition.values());
    const int64_t start = partition.layout(thread, 0);
    const Tree values = partition.layout.tree.mode(1);
    for (size_t value = 0; value < places.size(); ++value) {
        const int64_t index = start + value_at(values, int64_t(value));
        places[value] = {int(index % partition.rows), int(index / partition.rows)};
    }
    return places;
}

std::string distinct(const std::vector<RowColumn>& places, int RowColumn::*axis) {
    std::set<int> found;
    for (const RowColumn& place : places) found.insert(place.*axis);
    return ranges({found.begin(), found.end()});
}

std::string input_line(const char* name, DType type, Storage storage, Major major, bool negated) {
    const char* order = storage != Storage::shared ? ""
                        : major == Major::k        ? ", K-major"
                                                   : ", MN-major";
    return join("  ", name, ": ", info(type).name, " in ", storage_name(storage), order,
                negated ? ", negated" : "", "\n");
}

}  // namespace

MmaStory::MmaStory(const TiledMma& mma, Mnk tile, int64_t thread)
    : mma_(checked(mma)), tile_(tile), thread_(int(thread)) {
    if (fault(mma, tile) != TiledFault::none) {
        fail(TILEWRIGHT_TILED_BAD_TILE, ": the tile is ", shape_text(tile),
             " and the tiled MMA is ", shape_text(mma.shape()));
    }
    const int64_t m = tile.m, n = tile.n, k = tile.k;
    TILEWRIGHT_CHECK(std::max({m * k, n * k, m * n}) <= most_elements,
                     "choose a smaller tile: each operand may have 1048576 elements");
    if (thread < 0 || thread >= mma.threads()) {
        fail("choose a thread from 0 to ", mma.threads() - 1,
             runs_on_blocks() ? "; under tcgen05 a thread stands for a block" : "");
    }
}

bool MmaStory::runs_on_blocks() const { return mma_.atom.instruction() == MmaInstruction::tcgen05; }

std::vector<MmaOperand> MmaStory::operands() const {
    std::vector all{MmaOperand::a, MmaOperand::b, MmaOperand::c};
    if (mma_.atom.scale_block())
        all.insert(all.end(), {MmaOperand::a_scales, MmaOperand::b_scales});
    if (mma_.atom.sparse()) all.push_back(MmaOperand::metadata);
    return all;
}

std::vector<RowColumn> MmaStory::held(MmaOperand operand) const {
    return elements(partition(mma_, operand, tile_), thread_);
}

std::string MmaStory::atom_lines() const {
    const MmaAtom& atom = mma_.atom;
    const MmaOptions& options = atom.options;
    const std::string issuer =
        join("one ", issuer_of(atom), runs_on_blocks() ? ", issued by one thread" : "");
    std::string text = join(id(atom), "\n  ", atom.ptx(), "\n");
    text += join("  targets: ", summarize_targets(atom.feature()), "\n");
    text += join("  One atom is ", shape_text({atom.m, atom.n, atom.k}), " (M x N x K) on ", issuer,
                 ".\n");
    text += input_line("A", atom.a, atom.a_storage, options.a_major, options.negate_a);
    text += input_line("B", atom.b, atom.b_storage(), options.b_major, options.negate_b);
    text += join("  C: ", info(atom.c).name, " in ", storage_name(atom.c_storage()), "\n");
    if (atom.scale_block()) {
        text += join("  scales: ", info(atom.scale).name, " in ", storage_name(atom.c_storage()),
                     ", one for each ", atom.scale_block(), " elements along K\n");
    }
    if (atom.sparse()) {
        text +=
            join("  metadata: in ", storage_name(atom.c_storage()), ", a nibble for each chunk of ",
                 atom.chunk(), " elements along K, of which A keeps ", atom.chunk() / 2, "\n");
    }
    return text;
}

std::string MmaStory::tiling_lines() const {
    const Mnk shape = mma_.shape(), step = mma_.step();
    const Mnk repeats{tile_.m / shape.m, tile_.n / shape.n, tile_.k / shape.k};
    const Mnk issues{tile_.m / step.m, tile_.n / step.n, tile_.k / step.k};
    const int threads = mma_.threads();
    const std::string issuers = runs_on_blocks() ? counted(threads, "block")
                                                 : join(counted(threads / 32, "warp"),
                                                        " of one block (", threads, " threads)");
    std::string text = join("The tiled MMA is ", shape_text(shape), " on ", issuers, ".\n");
    if (size(mma_.atoms) > 1) {
        text += join("  Its ", shape_text(mma_.atom_counts()), " atoms cover ", shape_text(step),
                     " at once.\n");
    }
    text += join("  It repeats ", shape_text(repeats), " times (",
                 int64_t(repeats.m) * repeats.n * repeats.k, " in all) over the tile of ",
                 shape_text(tile_), ".\n");
    text += join("  That is ", shape_text(issues), " = ",
                 counted(int64_t(issues.m) * issues.n * issues.k, "instruction"), " for each ",
                 issuer_of(mma_.atom), ".\n");
    if (mma_.permutation.is_skip()) return text;
    return join(text, "\nThe permutation ", to_string(mma_.permutation), ":\n", permutation_line(0),
                permutation_line(1), permutation_line(2));
}

std::string MmaStory::permutation_line(int axis) const {
    const Layout order = mma_.order(axis);
    const int extent = int(size(order)), step = mma_.step()[axis];
    const std::string name = join("  ", std::string(1, "MNK"[axis]), ": ");
    if (coalesce(order) == Layout(extent, 1)) {
        return extent == step ? name + "changes nothing.\n"
                              : join(name, "keeps the order, and widens the tiled MMA from ", step,
                                     " to ", extent, ".\n");
    }
    std::vector<int> moved(extent), first, before;
    const int each = step / mma_.atom_counts()[axis];
    for (int p = 0; p < extent; ++p) {
        moved[p] = int(order(p));
        if (p % step >= each) continue;
        before.push_back(p);
        first.push_back(moved[p]);
    }
    return join(name, "reorders each ", extent, " as ", ranges(moved),
                ", so the first atom's repeats cover ", ranges(first), " in place of ",
                ranges(before), ".\n");
}

std::string MmaStory::holdings(int thread) const {
    std::string text = runs_on_blocks() ? join("Block ", thread, " holds:\n")
                                        : join("Thread ", thread, " (warp ", thread / 32, ", lane ",
                                               thread % 32, ") holds:\n");
    for (const MmaOperand operand : operands()) {
        const auto places = elements(partition(mma_, operand, tile_), thread);
        const auto [name, down, across] = names_of(mma_.atom, operand);
        text += join("  ", name, ": ", counted(int64_t(places.size()), "value"), " in ",
                     storage_name(storage_of(mma_.atom, operand)), ", at ", down, " = ",
                     distinct(places, &RowColumn::row), " and ", across, " = ",
                     distinct(places, &RowColumn::column), "\n");
    }
    return text;
}

std::string MmaStory::tensor_memory_lines() const {
    const MmaAtom& atom = mma_.atom;
    return join("Instruction descriptor: 0x",
                join(std::hex, std::uppercase, std::setfill('0'), std::setw(8),
                     instruction_descriptor(atom)),
                "\nIn a block, an atom's C (row, column) is at the tensor-memory address\n  ",
                to_string(accumulator_addresses(atom)), ", read as lane << 16 | column.\n");
}

/// Where one atom's nibbles are. In tensor memory, a row of words lies along a lane.
Grid MmaStory::metadata_picture() const {
    const MmaAtom& atom = mma_.atom;
    Layout nibbles = atom.metadata_layout();
    if (runs_on_blocks()) {
        const Layout order = atom.metadata_order();
        const Layout words = logical_divide(order.mode(0), Layout(atom.m, 1));
        nibbles = make_layout(words.mode(0), make_layout(order.mode(1), words.mode(1)));
    }
    return owner_grid(join("An atom's metadata (m down, chunk across) as ",
                           runs_on_blocks() ? "lane" : "thread", ":nibble"),
                      {nibbles, atom.m, atom.k / atom.chunk()},
                      {runs_on_blocks() ? -1 : thread_ % atom.threads(), 1});
}

/// One tiled MMA's worth of an operand.
Grid MmaStory::picture(MmaOperand operand) const {
    if (operand == MmaOperand::metadata) return metadata_picture();
    const Partition dealt = partition(mma_, operand, mma_.shape());
    const auto [name, down, across] = names_of(mma_.atom, operand);
    const std::string title = join(name, " (", down, " down, ", across, " across)");
    if (storage_of(mma_.atom, operand) == Storage::registers) {
        const bool by_warp = mma_.threads() > 32;
        return owner_grid(
            title + (by_warp ? " as thread:value, coloured by warp" : " as thread:value"), dealt,
            {thread_, by_warp ? 32 : 1});
    }

    // An operand in memory: a line for each group of threads.
    Grid grid{title, {}, {""}, {}};
    for (int thread = 0; thread < mma_.threads();
         thread += runs_on_blocks() ? 1 : mma_.atom.threads()) {
        const auto places = elements(dealt, thread);
        const int group = int(grid.rows.size());
        grid.row_labels.push_back(join(runs_on_blocks() ? "block " : "warpgroup ", group));
        grid.rows.push_back({{join(down, " = ", distinct(places, &RowColumn::row), " and ", across,
                                   " = ", distinct(places, &RowColumn::column)),
                              group}});
    }
    return grid;
}

Report MmaStory::report() const {
    Report report{join(atom_lines(), "\n", tiling_lines(), "\n"),
                  {},
                  mma_.threads() == 32 && mma_.permutation.is_skip()};
    if (runs_on_blocks()) {
        // Both blocks of the thread's pair, to show the split.
        const int group = mma_.atom.cta_group, first = thread_ / group * group;
        if (group == 2) {
            report.summary +=
                "The pair splits the rows of A, B and C; both have all of C's columns.\n";
        }
        for (int block = first; block < first + group; ++block) report.summary += holdings(block);
        report.summary += "\n" + tensor_memory_lines();
    } else {
        report.summary += holdings(thread_);
    }
    for (const MmaOperand operand : operands()) report.grids.push_back(picture(operand));
    return report;
}

}  // namespace tilewright::explaining
