// A copy atom: one instruction that moves a block between memory and its threads, as a value.
#pragma once

#include "tilewright/atom/mma_id.hpp"

namespace tilewright {
namespace detail {

enum class CopyInstruction { cp_async, ldmatrix, stmatrix, tcgen05_ld, tcgen05_st };

/// The pattern of one repeat. cp.async has only `plain`, which moves 4 bytes.
enum class CopyForm {
    plain,
    trans,
    b4x16_p64,
    b6x16_p32,
    lanes32x32b,
    lanes16x64b,
    lanes16x128b,
    lanes16x256b,
    lanes16x32bx2
};

inline constexpr int copy_instruction_count = int(CopyInstruction::tcgen05_st) + 1;
inline constexpr int copy_form_count = int(CopyForm::lanes16x32bx2) + 1;

struct CopyFormInfo {
    const char* name;
    int element_bits;
    int lanes;    ///< tensor memory's lanes; 0 for shared memory
    int columns;  ///< tensor memory's columns in one repeat
    Feature feature;
};

TILEWRIGHT_CONSTEXPR CopyFormInfo form_info(CopyForm form) {
    switch (form) {  // clang-format off
        case CopyForm::plain:         return {"",          16,  0, 0, Feature::ldmatrix};
        case CopyForm::trans:         return {"trans",     16,  0, 0, Feature::ldmatrix};
        case CopyForm::b4x16_p64:     return {"b4x16_p64",  8,  0, 0, Feature::ldmatrix_b4x16_p64};
        case CopyForm::b6x16_p32:     return {"b6x16_p32",  8,  0, 0, Feature::ldmatrix_b6x16_p32};
        case CopyForm::lanes32x32b:   return {"32x32b",    32, 32, 1, Feature::tcgen05_alloc};
        case CopyForm::lanes16x64b:   return {"16x64b",    32, 16, 2, Feature::tcgen05_alloc};
        case CopyForm::lanes16x128b:  return {"16x128b",   32, 16, 4, Feature::tcgen05_alloc};
        case CopyForm::lanes16x256b:  return {"16x256b",   32, 16, 8, Feature::tcgen05_alloc};
        case CopyForm::lanes16x32bx2: return {"16x32bx2",  32, 16, 2, Feature::tcgen05_alloc};
    }  // clang-format on
    return {};
}

}  // namespace detail

#define TILEWRIGHT_COPY_ILLEGAL                                                                  \
    "choose a copy atom that exists: cp_async_xN, ldmatrix_xN[_trans|_b4x16_p64|_b6x16_p32] or " \
    "stmatrix_xN[_trans] with N = 1, 2, 4; or tcgen05_{ld|st}_{32x32b|16x64b|16x128b|16x256b|"   \
    "16x32bx2}_xN with N a power of two, up to 128 registers"

/// A copy atom is usually written as an id: "ldmatrix_x4_trans"_copy, "tcgen05_ld_32x32b_x32"_copy.
///
/// Its layouts map (thread, bit) to a position in the block; a bit keeps its position as it moves.
struct CopyAtom {
private:
    using Instruction = detail::CopyInstruction;
    using Form = detail::CopyForm;

public:
    Instruction instruction = Instruction::ldmatrix;
    Form form = Form::plain;
    int repeats = 1;

    constexpr bool operator==(const CopyAtom&) const = default;

    TILEWRIGHT_CONSTEXPR bool in_tensor_memory() const {
        return instruction >= Instruction::tcgen05_ld;
    }
    TILEWRIGHT_CONSTEXPR bool is_store() const {
        return instruction == Instruction::stmatrix || instruction == Instruction::tcgen05_st;
    }

    TILEWRIGHT_CONSTEXPR bool exists() const {
        if (!detail::is_power_of_two(repeats) || repeats > 128) return false;
        if (in_tensor_memory()) return lanes() > 0 && words() <= 128;
        const Form last = is_async() ? Form::plain : is_store() ? Form::trans : Form::b6x16_p32;
        return form <= last && repeats <= 4;
    }

    TILEWRIGHT_CONSTEXPR Feature feature() const {
        if (is_async()) return Feature::cp_async;
        return instruction == Instruction::stmatrix ? Feature::stmatrix : row().feature;
    }

    TILEWRIGHT_CONSTEXPR int threads() const { return is_async() ? 1 : 32; }
    TILEWRIGHT_CONSTEXPR int element_bits() const { return is_async() ? 32 : row().element_bits; }

    /// The size of the block in tensor memory, where position p is in lane p / (32 * columns).
    TILEWRIGHT_CONSTEXPR int lanes() const { return row().lanes; }
    TILEWRIGHT_CONSTEXPR int columns() const { return row().columns * repeats; }

    /// The 32-bit words that each thread gives or gets.
    TILEWRIGHT_CONSTEXPR int words() const { return lanes() ? lanes() * columns() / 32 : repeats; }

    /// What a thread's address points at. For ldmatrix and stmatrix that is a row of 16 bytes.
    TILEWRIGHT_CONSTEXPR Layout memory_layout() const {
        if (is_async()) return Layout({1, 32 * repeats}, {0, 1});
        if (in_tensor_memory()) return Layout({32, 32 * lanes() * columns()}, {0, 1});
        return Layout({{8 * repeats, 4 / repeats}, 128}, {{128, 0}, 1});
    }

    /// What a thread holds, in register order. cp.async has no registers, and repeats its source.
    TILEWRIGHT_CONSTEXPR Layout register_layout() const {
        const int n = repeats, lane = 32 * columns();
        if (is_async()) return memory_layout();
        switch (form) {
            case Form::trans:
                return Layout({{4, 8}, {16, 2, n}}, {{256, 16}, {1, 128, 1024}});
            case Form::lanes32x32b:
                return Layout({32, lane}, {lane, 1});
            case Form::lanes16x64b:
                return Layout({{2, 2, 8}, {32, n}}, {{8 * lane, 32, lane}, {1, 64}});
            case Form::lanes16x128b:
                return Layout({{4, 8}, {32, 2, n}}, {{32, lane}, {1, 8 * lane, 128}});
            case Form::lanes16x256b:
                return Layout({{4, 8}, {64, 2, n}}, {{64, lane}, {1, 8 * lane, 256}});
            case Form::lanes16x32bx2:  // with the second half right after the first
                return Layout({{16, 2}, 32 * n}, {{lane, 32 * n}, 1});
            default:
                return Layout({32, {32, n}}, {32, {1, 1024}});
        }
    }

    TILEWRIGHT_CONSTEXPR Layout source_layout() const {
        return is_store() ? register_layout() : memory_layout();
    }
    TILEWRIGHT_CONSTEXPR Layout destination_layout() const {
        return is_store() ? memory_layout() : register_layout();
    }

    TILEWRIGHT_CONSTEXPR detail::Text ptx() const {
        detail::Text text;
        if (is_async())
            return text.append("cp.async.", repeats == 4 ? "cg" : "ca", ".shared.global");
        if (in_tensor_memory()) {
            return text.append("tcgen05.", is_store() ? "st" : "ld", ".sync.aligned.", row().name,
                               ".x", repeats, ".b32");
        }
        text.append(is_store() ? "st" : "ld", "matrix.sync.aligned");
        if (element_bits() == 8)
            return text.append(".m8n16.x", repeats, ".shared.b8x16.", row().name);
        return text.append(".x", repeats, form == Form::trans ? ".trans" : "", ".m8n8.shared.b16");
    }

private:
    TILEWRIGHT_CONSTEXPR bool is_async() const { return instruction == Instruction::cp_async; }
    TILEWRIGHT_CONSTEXPR detail::CopyFormInfo row() const { return detail::form_info(form); }
};

namespace detail {

TILEWRIGHT_CONSTEXPR Text id(const CopyAtom& atom) {
    const char* const names[] = {"cp_async", "ldmatrix", "stmatrix", "tcgen05_ld", "tcgen05_st"};
    const char* form = form_info(atom.form).name;
    Text text;
    text.append(names[int(atom.instruction)]);
    if (atom.in_tensor_memory()) return text.append('_', form, "_x", atom.repeats);
    return text.append("_x", atom.repeats, *form ? "_" : "", form);
}

struct CopyAtomList {
    CopyAtom atoms[100];
    int count = 0;

    TILEWRIGHT_CONSTEXPR const CopyAtom* begin() const { return atoms; }
    TILEWRIGHT_CONSTEXPR const CopyAtom* end() const { return atoms + count; }
};

TILEWRIGHT_CONSTEXPR CopyAtomList all_copy_atoms() {
    CopyAtomList list;
    for (int instruction = 0; instruction < copy_instruction_count; ++instruction) {
        for (int form = 0; form < copy_form_count; ++form) {
            CopyAtom atom{CopyInstruction(instruction), CopyForm(form)};
            for (; atom.exists(); atom.repeats *= 2) list.atoms[list.count++] = atom;
        }
    }
    return list;
}

/// An atom that does not exist, if none has this id.
TILEWRIGHT_CONSTEXPR CopyAtom find_copy_atom(Span wanted) {
    const Text text = normalized_id(wanted);
    const CopyAtomList list = all_copy_atoms();
    for (const CopyAtom& atom : list) {
        if (Span(text.chars, text.chars + text.length).is(id(atom).chars)) return atom;
    }
    return {CopyInstruction::ldmatrix, CopyForm::plain, 0};
}

}  // namespace detail

inline namespace literals {

template <detail::Literal id>
TILEWRIGHT_CONSTEXPR CopyAtom operator""_copy() {
    constexpr CopyAtom atom = detail::find_copy_atom(id.chars);
    static_assert(atom.exists(), TILEWRIGHT_COPY_ILLEGAL);
    return atom.exists() ? atom : CopyAtom{};
}

}  // namespace literals
}  // namespace tilewright
