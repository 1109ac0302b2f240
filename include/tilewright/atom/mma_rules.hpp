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

// One list of faults serves the compiler and the host. `found` is the fault that there is.
#define TILEWRIGHT_ASSERT_NOT(fault, fix) static_assert(found != decltype(found)::fault, fix);
#define TILEWRIGHT_CHECK_NOT(fault, fix) TILEWRIGHT_CHECK(found != decltype(found)::fault, fix);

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
    TILEWRIGHT_FOR_EACH_MMA_FAULT(TILEWRIGHT_ASSERT_NOT)
};

/// Stands for the selector of a call without metadata.
inline constexpr int no_selector = -1;

/// Reports the first thing that is wrong with a call of an `instruction`, and only that.
template <MmaAtom atom, MmaInstruction instruction, bool scaled, int selector>
struct MmaCall {
    static constexpr bool legal = LegalMma<atom>::value;
    static constexpr bool issued = legal && atom.instruction() == instruction;
    static constexpr bool scales = issued && scaled == (atom.scale_block() > 0);
    static constexpr bool metadata = scales && atom.sparse() == (selector != no_selector);
    static constexpr bool ok =
        metadata && selector >= no_selector && selector <= (info(atom.a).bits >= 16);

    static_assert(issued || !legal,
                  "issue an mma.sync atom with mma, a wgmma atom with wgmma, and a tcgen05 atom "
                  "with tcgen05_mma");
    static_assert(scales || !issued,
                  "pass scales to a block-scaled atom, and to no other: two registers, or for "
                  "tcgen05 TensorScales");
    static_assert(metadata || !scales,
                  "pass metadata after B to a sparse atom, and to no other: a SparseMetadata, or "
                  "for tcgen05 a TensorMetadata");
    static_assert(ok || !metadata,
                  "make the selector 0, or with elements of 16 bits or more 0 or 1");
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
    TILEWRIGHT_FOR_EACH_MMA_FAULT(TILEWRIGHT_CHECK_NOT)
    return atom;
}

}  // namespace tilewright::detail
