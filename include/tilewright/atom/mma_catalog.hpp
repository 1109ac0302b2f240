// Lists the atoms of an MMA family. Host code only.
#pragma once

#include "tilewright/atom/mma_rules.hpp"

namespace tilewright::detail {

/// Calls `visit` with each atom that agrees with `atom` in its first `field` fields and that `rule`
/// allows.
template <class Visit>
constexpr void expand_rule(MmaRule rule, MmaAtom atom, int field, Visit& visit) {
    const char* const keys[] = {"A,B=", "A,B=", "C=", "scale=", "CTAs=", "M=", "K=", "N="};
    DType* const types[] = {&atom.a, &atom.b, &atom.c, &atom.scale};
    int* const numbers[] = {&atom.cta_group, &atom.m, &atom.k, &atom.n};
    if (field < 4) {
        for (Span names = rule.choices(keys[field], "f32"); !names.empty();) {
            find_dtype(names.take_until(','), *types[field]);
            expand_rule(rule, atom, field + 1, visit);
        }
    } else if (field < 8) {
        const Span choices = rule.choices(keys[field], "1");
        int& number = *numbers[field - 4];
        for (number = rule.next(choices, 0); number; number = rule.next(choices, number)) {
            expand_rule(rule, atom, field + 1, visit);
        }
    } else {
        atom.a_storage = atom.b_storage();
        visit(atom);
        atom.a_storage = other_a_storage(atom);
        if (atom.a_storage != atom.b_storage()) visit(atom);
    }
}

/// Calls `visit` with every atom of the family, with default options.
template <class Visit>
constexpr void for_each_atom(MmaFamily family, Visit visit) {
    for (Span rules = info(family).rules; !rules.empty();) {
        expand_rule(MmaRule{rules.take_until(';')}, MmaAtom{family}, 0, visit);
    }
}

}  // namespace tilewright::detail
