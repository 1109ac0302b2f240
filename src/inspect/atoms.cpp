#include "inspect/describe.hpp"

#include "inspect/grid.hpp"
#include "tilewright/atom/mma_catalog.hpp"
#include "tilewright/layout/print.hpp"
#include "tilewright/layout/recast.hpp"

namespace tilewright::explaining {

using namespace detail;

namespace {

/// The target's newest atom with the same input types and scales, as near in shape as it has.
std::optional<MmaAtom> substitute(const MmaAtom& atom, Target target) {
    std::optional<MmaAtom> best;
    const auto distance = [&](const MmaAtom& other) {
        return std::tuple(other.c != atom.c, -int(other.family), std::abs(other.k - atom.k),
                          std::abs(other.n - atom.n), -other.m, other.a_storage != Storage::shared);
    };
    for (int i = 0; i < mma_family_count; ++i) {
        if (!target.has(info(MmaFamily(i)).feature)) continue;
        for_each_atom(MmaFamily(i), [&](const MmaAtom& other) {
            const bool same = other.a == atom.a && other.b == atom.b && other.scale == atom.scale &&
                              other.scale_block() == atom.scale_block() &&
                              other.sparse() == atom.sparse() && other.cta_group == 1;
            if (same && (!best || distance(other) < distance(*best))) best = other;
        });
    }
    return best;
}

std::string lacking(const Text& id, Feature feature, Target target) {
    return join(target.name(), " does not have ", id, ". ", info(feature).requirement, ".");
}

bool is_typical(const MmaAtom& atom) {
    return atom.n == 128 && atom.a == atom.b && atom.c == usual_accumulator(atom.a) &&
           atom.m == (atom.instruction() == MmaInstruction::wgmma ? 64 : 128 * atom.cta_group);
}

std::string heading(const std::string& name, Feature feature) {
    return join(name, ", on ", summarize_targets(feature), "\n");
}

std::string describe_family(MmaFamily family, const Catalog& catalog, bool in_full) {
    std::vector<MmaAtom> members = catalog.mma;
    std::erase_if(members, [&](const MmaAtom& atom) { return atom.family != family; });
    if (members.empty()) return "";
    const MmaFamilyInfo row = info(family);
    std::string text = heading(row.name, row.feature);
    for (const std::string_view rule : split(row.rules, ";")) {
        text += join("  ", rule.substr(rule.find_first_not_of(' ')), "\n");
    }
    const size_t count = members.size();
    if (!in_full && row.instruction != MmaInstruction::mma_sync) {
        std::erase_if(members, [](const MmaAtom& atom) { return !is_typical(atom); });
    }
    for (const MmaAtom& atom : members) text += join("    ", id(atom), "\n");
    if (members.size() < count) {
        text +=
            join("    and ", count - members.size(), " more: tilewright atoms ", row.name, "\n");
    }
    return text + '\n';
}

}  // namespace

MmaAtom find_mma(std::string_view id) {
    const MmaIdReader reader(span(id));
    if (find_copy_atom(span(id)).exists()) {
        throw Error(quoted(id) + " is a copy atom; `tilewright atoms` explains those");
    }
    try {
        TILEWRIGHT_CHECK(reader.understood, TILEWRIGHT_MMA_BAD_ID);
        return checked(reader.atom);
    } catch (const Error& error) {
        fail("there is no atom ", quoted(id), ": ", error.what());
    }
}

void require_on(const MmaAtom& atom, Target target) {
    if (known(target).has(atom.feature())) return;
    std::string message = lacking(id(atom), atom.feature(), target);
    // If the GPU has the atom, the list already holds the suffix that was missing.
    const Target device = Target::of_device(target.sm / 10, target.sm % 10);
    if (const auto other = substitute(atom, device); other && !device.has(atom.feature())) {
        message +=
            join(" Use the atom ", id(*other), " instead",
                 target.has(other->feature()) ? "" : join(", built for ", device.name()), ".");
    }
    throw Error(message);
}

const char* storage_name(Storage storage) {
    return storage == Storage::registers ? "registers"
           : storage == Storage::shared  ? "shared memory"
                                         : "tensor memory";
}

Catalog find_atoms(std::string_view filter, std::optional<Target> target) {
    const Span wanted = span(filter);
    if (const CopyAtom atom = find_copy_atom(wanted); atom.exists()) {
        if (!target || known(*target).has(atom.feature())) return {{}, {atom}};
        throw Error(lacking(id(atom), atom.feature(), *target));
    }
    if (MmaIdReader(wanted).understood) {
        if (target) require_on(find_mma(filter), *target);
        return {{find_mma(filter)}, {}};
    }

    Catalog catalog;
    const Text text = normalized_id(wanted);
    const std::string_view part =
        filter.size() > Text::capacity ? filter : std::string_view(text.chars, text.length);
    const auto keep = [&](const auto& atom, auto& list) {
        if (target && !known(*target).has(atom.feature())) return;
        if (join(id(atom)).find(part) != std::string::npos) list.push_back(atom);
    };
    for (int i = 0; i < mma_family_count; ++i) {
        for_each_atom(MmaFamily(i), [&](const MmaAtom& atom) { keep(atom, catalog.mma); });
    }
    for (const CopyAtom& atom : all_copy_atoms()) keep(atom, catalog.copy);
    if (catalog.mma.empty() && catalog.copy.empty()) {
        fail("no atom", target ? " of " + to_string(*target) : "", " has ", quoted(filter),
             " in its id; `tilewright atoms` lists them");
    }
    return catalog;
}

Report describe_catalog(const Catalog& catalog, bool in_full) {
    std::string text;
    std::vector<Requirement> rows;
    for (int i = 0; i < mma_family_count; ++i) {
        const std::string family = describe_family(MmaFamily(i), catalog, in_full);
        if (!family.empty()) rows.push_back({info(MmaFamily(i)).name, info(MmaFamily(i)).feature});
        text += family;
    }
    for (int i = 0; i < feature_count; ++i) {
        std::string ids;
        for (const CopyAtom& atom : catalog.copy) {
            if (atom.feature() == Feature(i)) ids += join("    ", id(atom), "\n");
        }
        if (ids.empty()) continue;
        rows.push_back({info(Feature(i)).description, Feature(i)});
        text += join(heading(rows.back().name, Feature(i)), ids, "\n");
    }
    text.pop_back();
    return {text, {support_grid("atoms", rows, known_targets())}, false};
}

Report describe_copy(const CopyAtom& atom) {
    const int bits = atom.element_bits();
    const Layout held = upcast(atom.register_layout(), bits),
                 memory = upcast(atom.memory_layout(), bits);
    const int columns = atom.in_tensor_memory() ? atom.columns() : int(size(memory.mode(1)));
    const int rows = int(cosize(held) / columns);
    // A position counts along the rows, and a partition counts down the columns.
    const Partition partition{composition(Layout({columns, rows}, {rows, 1}), held), rows, columns};
    const char* place = atom.in_tensor_memory() ? "lane of tensor memory" : "address";
    return {join(heading(join(id(atom)), atom.feature()), "  ", atom.ptx(), "\n  ",
                 counted(atom.threads(), "thread"), ", each moving ", counted(atom.words(), "word"),
                 "\n  (thread, value) to a position in the block, in ", bits, "-bit elements:\n",
                 "    source       ", to_string(atom.is_store() ? held : memory), "\n",
                 "    destination  ", to_string(atom.is_store() ? memory : held), "\n"),
            {owner_grid(join("thread:value, with a row for each ", place), partition)}};
}

}  // namespace tilewright::explaining
