// What code is compiled for: a compute capability and a suffix.
#pragma once

#include "tilewright/target/feature_table.hpp"
#include "tilewright/target/text.hpp"

namespace tilewright {

/// An instruction, or a group of them, that only some targets have.
enum class Feature {
#define TILEWRIGHT_ENUMERATOR(name) name,
    TILEWRIGHT_FOR_EACH_FEATURE(TILEWRIGHT_ENUMERATOR)
#undef TILEWRIGHT_ENUMERATOR
};

/// Each suffix has the instructions of the one before it, and runs on fewer devices.
enum class Suffix { none, f, a };

// The values of Suffix, for the preprocessor.
#define TILEWRIGHT_SUFFIX_ 0
#define TILEWRIGHT_SUFFIX_f 1
#define TILEWRIGHT_SUFFIX_a 2

namespace detail {

#define TILEWRIGHT_ONE_MORE(name) +1  // NOLINT(bugprone-macro-parentheses)
inline constexpr int feature_count = TILEWRIGHT_FOR_EACH_FEATURE(TILEWRIGHT_ONE_MORE);
#undef TILEWRIGHT_ONE_MORE

/// The hardware of one compute capability. All zero if tilewright does not know it.
struct Chip {
    int sm = 0;  ///< 10 * major + minor
    int shared_kib_per_block = 0;
    int shared_kib_per_sm = 0;
    int threads_per_sm = 0;
    int blocks_per_sm = 0;
    int first_toolkit = 0;  ///< 1209 is CUDA 12.9
    const char* generation = "";
    const char* products = "";

    static constexpr int registers_per_sm = 65536;

    TILEWRIGHT_CONSTEXPR int shared_bytes_per_block() const { return shared_kib_per_block * 1024; }
    TILEWRIGHT_CONSTEXPR int shared_bytes_per_sm() const { return shared_kib_per_sm * 1024; }
};

// TilewrightTargets.cmake reads these rows too.
TILEWRIGHT_CONSTEXPR Chip chip(int sm) {
    switch (sm) {  // clang-format off
        case 75:  return {sm,  64,  64, 1024, 16, 1000, "Turing",    "T4, RTX 20"};
        case 80:  return {sm, 163, 164, 2048, 32, 1100, "Ampere",    "A100, A30"};
        case 86:  return {sm,  99, 100, 1536, 16, 1101, "Ampere",    "RTX 30, A10, A40"};
        case 87:  return {sm, 163, 164, 1536, 16, 1104, "Orin",      "Jetson Orin"};
        case 88:  return {sm,  99, 100, 1536, 16, 1300, "",          ""};
        case 89:  return {sm,  99, 100, 1536, 24, 1108, "Ada",       "RTX 40, L4, L40S"};
        case 90:  return {sm, 227, 228, 2048, 32, 1108, "Hopper",    "H100, H200, GH200"};
        case 100: return {sm, 227, 228, 2048, 32, 1208, "Blackwell", "B100, B200, GB200"};
        case 103: return {sm, 227, 228, 2048, 32, 1209, "Blackwell", "B300, GB300"};
        case 110: return {sm, 227, 228, 1536, 24, 1208, "Thor",      "Jetson Thor, DRIVE Thor"};
        case 120: return {sm,  99, 100, 1536, 24, 1208, "Blackwell", "RTX 50, RTX PRO Blackwell"};
        case 121: return {sm,  99, 100, 1536, 24, 1209, "Blackwell", "GB10 (DGX Spark)"};
        default:  return {};
    }  // clang-format on
}

}  // namespace detail

/// `Target{120, Suffix::a}` is sm_120a.
struct Target {
    int sm = 0;  ///< 10 * major + minor
    Suffix suffix = Suffix::none;

    /// The target with every instruction of a device that reports this compute capability.
    static TILEWRIGHT_CONSTEXPR Target of_device(int major, int minor) {
        const int sm = 10 * major + minor;
        return {sm == 101 ? 110 : sm, sm >= 90 ? Suffix::a : Suffix::none};  // Thor was 10.1
    }

    constexpr bool operator==(const Target&) const = default;

    /// `a` starts at sm_90 and `f` at sm_100.
    TILEWRIGHT_CONSTEXPR bool well_formed() const {
        return sm >= (suffix == Suffix::f ? 100 : suffix == Suffix::a ? 90 : 10) && sm < 1000;
    }

    TILEWRIGHT_CONSTEXPR bool known() const { return well_formed() && chip().sm != 0; }
    TILEWRIGHT_CONSTEXPR detail::Chip chip() const { return detail::chip(sm); }

    /// The name, such as "sm_120a".
    TILEWRIGHT_CONSTEXPR detail::Text name() const {
        const char* const letters[] = {"", "f", "a"};
        return detail::Text().append("sm_", sm, letters[int(suffix)]);
    }

    /// Whether code for this target may use `feature`. False for an unknown target.
    TILEWRIGHT_CONSTEXPR bool has(Feature feature) const {
#define TILEWRIGHT_OR_IS(number, letter) || is(number, TILEWRIGHT_SUFFIX_##letter)
#define TILEWRIGHT_IN_SET(set, toolkit, text) false TILEWRIGHT_SET_##set(TILEWRIGHT_OR_IS)
#define TILEWRIGHT_CASE(name) \
    case Feature::name:       \
        return TILEWRIGHT_FEATURE_##name(TILEWRIGHT_IN_SET);
        switch (feature) {  // NOLINTNEXTLINE(bugprone-branch-clone)
            TILEWRIGHT_FOR_EACH_FEATURE(TILEWRIGHT_CASE)
        }
#undef TILEWRIGHT_CASE
#undef TILEWRIGHT_IN_SET
#undef TILEWRIGHT_OR_IS
        return false;
    }

    /// Whether machine code for this target loads on `device`, whose suffix is ignored.
    TILEWRIGHT_CONSTEXPR bool runs_on(Target device) const {
        // Orin is not known to load code for another minor version.
        if (suffix == Suffix::a || sm == 87 || device.sm == 87) return device.sm == sm;
        return device.sm / 10 == sm / 10 && device.sm >= sm;
    }

    /// The oldest CUDA toolkit that can build this target, as 100 * major + minor.
    TILEWRIGHT_CONSTEXPR int first_toolkit() const {
        const int for_suffix = suffix == Suffix::f ? 1209 : suffix == Suffix::a ? 1200 : 0;
        return detail::greater(chip().first_toolkit, for_suffix);
    }

private:
    TILEWRIGHT_CONSTEXPR bool is(int number, int letter) const {
        return sm == number && int(suffix) == letter;
    }
};

}  // namespace tilewright
