// MMA atoms by id. An id is the family, then words in any letter case:
//
//   rs, ss         where wgmma's A is: registers or shared memory
//   ts             tcgen05's A is in tensor memory
//   1cta, 2cta     the blocks that share a tcgen05
//   m16n8k16       the shape
//   f32_bf16_bf16  the types of C, A and B; or of A and B; or of both inputs
//   ue4m3, vs16    the type of the scales, and the K elements that share one
//   amn, bmn       A or B is MN-major
//   nega, negb     A or B is negated
#pragma once

#include "tilewright/atom/mma_rules.hpp"

namespace tilewright {
namespace detail {

/// The first type after `key` in the family's rules.
TILEWRIGHT_CONSTEXPR DType usual_type(MmaFamily family, const char* key) {
    DType type = DType::f32;
    const MmaRule first{Span(info(family).rules).take_until(';')};
    find_dtype(first.choices(key).take_until(','), type);
    return type;
}

/// An id with everything in lower case, no surrounding space, "_" between words and "sm90" for
/// "sm_90". Empty if the id is too long to be one.
TILEWRIGHT_CONSTEXPR Text normalized_id(Span id) {
    Text text;
    while (!id.empty() && is_space(*id.begin)) ++id.begin;
    while (!id.empty() && is_space(id.end[-1])) --id.end;
    if (id.end - id.begin > Text::capacity) return text;
    if (id.take("sm_")) text.append("sm");
    for (; !id.empty(); ++id.begin) {
        const char c = lower(*id.begin);
        text.append(c == '-' || c == '.' || c == ' ' ? '_' : c);
    }
    return text;
}

class MmaIdReader {
public:
    MmaAtom atom;
    bool understood = false;  ///< the atom may still be illegal

    TILEWRIGHT_CONSTEXPR explicit MmaIdReader(Span id) {
        const Text text = normalized_id(id);
        const Span whole(text.chars, text.chars + text.length);
        Span words = whole;
        for (int i = 0; i < mma_family_count; ++i) {
            Span rest = whole;
            if (rest.take(info(MmaFamily(i)).name) && rest.take("_") && rest.begin > words.begin) {
                atom.family = MmaFamily(i);
                words = rest;
                understood = true;
            }
        }
        atom.a_storage = atom.b_storage();
        atom.scale = usual_type(atom.family, "scale=");
        while (understood && !words.empty()) understood = read(words.take_until('_'));
        understood = understood && (seen_ & 1) && (count_ > 0 || atom.a_columns() == 64);
        atom.a = count_ ? types_[count_ == 3] : DType::e2m1;
        atom.b = count_ ? types_[count_ - 1] : DType::e2m1;
        atom.c = count_ == 3 ? types_[0] : usual_accumulator(atom.a);
    }

private:
    /// False if a word of this sort came before, since the two could disagree.
    TILEWRIGHT_CONSTEXPR bool first(int sort) {
        const bool fresh = !(seen_ >> sort & 1);
        seen_ |= 1 << sort;
        return fresh;
    }

    static TILEWRIGHT_CONSTEXPR int number_after(Span& word, const char* prefix) {
        return word.take(prefix) ? int(lesser<int64_t>(word.take_number(), 4096)) : -1;
    }

    TILEWRIGHT_CONSTEXPR bool read(Span word) {
        if (word.is("amn") || word.is("bmn")) {
            (word.is("amn") ? atom.options.a_major : atom.options.b_major) = Major::mn;
            return true;
        }
        if (word.is("nega") || word.is("negb")) {
            (word.is("nega") ? atom.options.negate_a : atom.options.negate_b) = true;
            return true;
        }
        if (word.is("rs") || word.is("ss") || word.is("ts")) {
            atom.a_storage = word.is("rs")   ? Storage::registers
                             : word.is("ts") ? Storage::tensor
                                             : Storage::shared;
            return first(1);
        }
        if (DType type = DType::f32; find_dtype(word, type)) {
            const bool is_scale = type == DType::ue4m3 || type == DType::ue8m0;
            if (is_scale) atom.scale = type;
            if (!is_scale && count_ < 3) return types_[count_++] = type, true;
            return is_scale && first(2);
        }
        if (const int block = number_after(word, "vs"); block >= 0) {
            // Any other block size is an illegal shape, whose error lists the legal ones.
            if (block != atom.scale_block()) atom.cta_group = 0;
            return word.empty() && first(3);
        }
        if (!word.empty() && is_digit(*word.begin)) {
            atom.cta_group *= number_after(word, "");
            return word.is("cta") && first(4);
        }
        atom.m = number_after(word, "m");
        atom.n = number_after(word, "n");
        atom.k = number_after(word, "k");
        return word.empty() && atom.m > 0 && atom.n > 0 && atom.k > 0 && first(0);
    }

    DType types_[3] = {};
    int count_ = 0;
    int seen_ = 0;
};

template <Literal id>
inline constexpr MmaIdReader mma_id_reader{id.chars};

TILEWRIGHT_CONSTEXPR Text id(const MmaAtom& atom) {
    const bool tcgen05 = atom.instruction() == MmaInstruction::tcgen05;
    Text text;
    text.append(info(atom.family).name);
    if (atom.instruction() == MmaInstruction::wgmma) {
        text.append(atom.a_storage == Storage::registers ? "_rs" : "_ss");
    }
    if (atom.a_storage == Storage::tensor) text.append("_ts");
    if (tcgen05) text.append('_', atom.cta_group, "cta");
    text.append("_m", atom.m, 'n', atom.n, 'k', atom.k);
    if (!tcgen05 && atom.operand_bits() == 4) {
        text.append('_', info(atom.scale).name, "_vs", atom.scale_block());
    } else {
        const bool in_full = !tcgen05 || atom.c != usual_accumulator(atom.a);
        if (in_full) text.append('_', info(atom.c).name);
        text.append('_', info(atom.a).name);
        if (in_full || atom.b != atom.a) text.append('_', info(atom.b).name);
        if (atom.scale != usual_type(atom.family, "scale=")) {
            text.append('_', info(atom.scale).name);
        }
    }
    const MmaOptions& options = atom.options;
    return text.append(options.a_major == Major::mn ? "_amn" : "",
                       options.b_major == Major::mn ? "_bmn" : "", options.negate_a ? "_nega" : "",
                       options.negate_b ? "_negb" : "");
}

}  // namespace detail

TILEWRIGHT_CONSTEXPR MmaAtom mma_atom(const char* id) {
    const detail::MmaIdReader reader(id);
    TILEWRIGHT_CHECK(reader.understood, TILEWRIGHT_MMA_BAD_ID);
    return detail::checked(reader.atom);
}

inline namespace literals {

template <detail::Literal id>
TILEWRIGHT_CONSTEXPR MmaAtom operator""_mma() {
    static_assert(detail::mma_id_reader<id>.understood, TILEWRIGHT_MMA_BAD_ID);
    if constexpr (detail::mma_id_reader<id>.understood) {
        constexpr MmaAtom atom = detail::mma_id_reader<id>.atom;
        [[maybe_unused]] constexpr bool legal = detail::LegalMma<atom>::value;
        return atom;
    } else {
        return {detail::MmaFamily::sm80, 16, 8, 16};  // a legal stand-in, so no more errors follow
    }
}

}  // namespace literals
}  // namespace tilewright
