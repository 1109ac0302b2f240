// Finds and lists atoms.
#pragma once

#include <optional>
#include <string_view>

#include "explain/grid.hpp"
#include "tilewright/atom/copy.hpp"

namespace tilewright::explaining {

/// The atom with this id, or an error that says what is legal.
MmaAtom find_mma(std::string_view id);

/// Throws unless `target` has the atom, naming the targets that do and an atom to use instead.
void require_on(const MmaAtom& atom, Target target);

/// "registers", "shared memory" or "tensor memory".
const char* storage_name(detail::Storage storage);

struct Catalog {
    std::vector<MmaAtom> mma;
    std::vector<CopyAtom> copy;
};

/// The one atom whose id is `filter`, or else all whose ids contain it.
Catalog find_atoms(std::string_view filter, std::optional<Target> target);

/// Unless `in_full`, a large family shows only a few of its ids.
Report describe_catalog(const Catalog& catalog, bool in_full);

Report describe_copy(const CopyAtom& atom);

}  // namespace tilewright::explaining
