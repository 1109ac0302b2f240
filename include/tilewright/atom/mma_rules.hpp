// Whether an MMA atom exists, and the errors for one that does not or that the target lacks.
#pragma once

#include "tilewright/atom/mma.hpp"

namespace tilewright::detail {
/// Whether `name` is that of a type, which is then stored in `type`.
TILEWRIGHT_CONSTEXPR bool find_dtype(Span name, DType& type) {
    for (int i = 0; i < dtype_count; ++i) {
        if (!name.is(info(DType(i)).name)) continue;
        type = DType(i);
        return true;
    }
    return false;
}

/// One rule of the table, such as "M=16 N=8 K=8,16 A,B=f16 C=f32,f16".
struct MmaRule {
    Span text;

    /// The comma-separated choices after `key`, or `otherwise` if the rule has no such key.
    TILEWRIGHT_CONSTEXPR Span choices(const char* key, const char* otherwise = "") const {
        for (Span rest = text; !rest.empty();) {
            Span field = rest.take_until(' ');
            if (field.take(key)) return field;
        }
        return otherwise;
    }

    static TILEWRIGHT_CONSTEXPR bool lists(Span choices, DType type) {
        while (!choices.empty()) {
            if (choices.take_until(',').is(info(type).name)) return true;
        }
        return false;
    }

    /// The smallest choice above `number`, or 0.
    static TILEWRIGHT_CONSTEXPR int next(Span choices, int number) {
        for (int previous = 0; !choices.empty(); choices.take(",")) {
            const int choice = int(choices.take_number()), step = choice - previous;
            if (choice > number) return choice;
            if (choices.take("..")) {
                return number < choices.take_number() ? number + step - (number - choice) % step
                                                      : 0;
            }
            previous = choice;
        }
        return 0;
    }

    static TILEWRIGHT_CONSTEXPR bool lists(Span choices, int number) {
        return number > 0 && next(choices, number - 1) == number;
    }

    TILEWRIGHT_CONSTEXPR bool allows(const MmaAtom& atom) const {
        const Span inputs = choices("A,B=");
        return lists(inputs, atom.a) && lists(inputs, atom.b) && lists(choices("C="), atom.c) &&
               lists(choices("M="), atom.m) && lists(choices("N="), atom.n) &&
               lists(choices("K="), atom.k) && lists(choices("CTAs=", "1"), atom.cta_group) &&
               lists(choices("scale=", "f32"), atom.scale);
    }
};

enum class MmaFault { none, illegal, storage, major, negation };

/// `rows` is what one block holds. MN-major tf32 would need a swizzle that shared_tile lacks.
TILEWRIGHT_CONSTEXPR bool may_be_mn_major(const MmaAtom& atom, DType type, Storage storage,
                                          int rows) {
    const int bits = info(type).bits;
    const bool bytes = bits == 8 && atom.instruction() == MmaInstruction::tcgen05 && rows % 16 == 0;
    return storage == Storage::shared && (bits == 16 || bytes);
}

/// Where A may be, besides where B is. In tensor memory it has a row in each lane.
TILEWRIGHT_CONSTEXPR Storage other_a_storage(const MmaAtom& atom) {
    if (atom.instruction() != MmaInstruction::tcgen05) return Storage::registers;
    const bool fills_cells = atom.m == 128 * atom.cta_group && info(atom.a).bits >= 8;
    return fills_cells && atom.scale_block() == 0 ? Storage::tensor : Storage::shared;
}

TILEWRIGHT_CONSTEXPR MmaFault fault(const MmaAtom& atom) {
    bool listed = false;
    for (Span rules = info(atom.family).rules; !listed && !rules.empty();) {
        listed = MmaRule{rules.take_until(';')}.allows(atom);
    }
    if (!listed) return MmaFault::illegal;
    if (atom.a_storage != atom.b_storage() && atom.a_storage != other_a_storage(atom))
        return MmaFault::storage;
    const MmaOptions& options = atom.options;
    if ((options.a_major == Major::mn &&
         !may_be_mn_major(atom, atom.a, atom.a_storage, atom.m / atom.cta_group)) ||
        (options.b_major == Major::mn &&
         !may_be_mn_major(atom, atom.b, atom.b_storage(), atom.n / atom.cta_group))) {
        return MmaFault::major;
    }
    const bool may_negate = atom.instruction() != MmaInstruction::mma_sync && atom.c != DType::s32;
    return (options.negate_a || options.negate_b) && !may_negate ? MmaFault::negation
                                                                 : MmaFault::none;
}

/// Refuses an illegal atom with one error, however often the atom is used.
template <MmaAtom atom>
struct LegalMma {
    static constexpr MmaFault found = fault(atom);
    static constexpr bool value = found == MmaFault::none;

#define TILEWRIGHT_GUARD(name, instruction, kind, feature, block, instead, rules) \
    static_assert(found != MmaFault::illegal || atom.family != MmaFamily::name,   \
                  TILEWRIGHT_MMA_ILLEGAL(name, rules));
    TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_GUARD)
#undef TILEWRIGHT_GUARD
    static_assert(found != MmaFault::storage, TILEWRIGHT_MMA_BAD_STORAGE);
    static_assert(found != MmaFault::major, TILEWRIGHT_MMA_BAD_MAJOR);
    static_assert(found != MmaFault::negation, TILEWRIGHT_MMA_BAD_NEGATION);
};

/// Requires the family's feature. On sm_120 the error also names the atom to use there.
template <MmaFamily family>
TILEWRIGHT_HOST_DEVICE inline void require_family() {
    constexpr MmaFamilyInfo row = info(family);
    constexpr bool has = compiled_target.has(row.feature);
    if constexpr (compiled_target.sm / 10 == 12 && row.instruction != MmaInstruction::mma_sync) {
#define TILEWRIGHT_GUARD(name, instruction, kind, feature, block, instead, rules) \
    static_assert(                                                                \
        has || family != MmaFamily::name,                                         \
        "on this GPU use the atom " instead                                       \
        " or its sibling for your types: " TILEWRIGHT_FEATURE_##feature(TILEWRIGHT_ROW_NEEDS));
        TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_GUARD)
#undef TILEWRIGHT_GUARD
    } else if constexpr (!has) {
        require<row.feature>();
    }
}

/// The opcode, for the "C" constraint.
template <auto atom>
struct Opcode {
    static constexpr Text text = atom.ptx();
};

/// `atom`, if it exists. Otherwise a refusal that states the legal shapes, types or options.
TILEWRIGHT_CONSTEXPR MmaAtom checked(const MmaAtom& atom) {
    const MmaFault found = fault(atom);
#define TILEWRIGHT_GUARD(name, instruction, kind, feature, block, instead, rules)  \
    TILEWRIGHT_CHECK(found != MmaFault::illegal || atom.family != MmaFamily::name, \
                     TILEWRIGHT_MMA_ILLEGAL(name, rules));
    TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_GUARD)
#undef TILEWRIGHT_GUARD
    TILEWRIGHT_CHECK(found != MmaFault::storage, TILEWRIGHT_MMA_BAD_STORAGE);
    TILEWRIGHT_CHECK(found != MmaFault::major, TILEWRIGHT_MMA_BAD_MAJOR);
    TILEWRIGHT_CHECK(found != MmaFault::negation, TILEWRIGHT_MMA_BAD_NEGATION);
    return atom;
}

}  // namespace tilewright::detail
