// Three questions about a feature: can this toolkit build it (toolkit_supports), may this
// compilation use it (enabled, require), and does a target have it (Target::has).
#pragma once

#include "tilewright/target/target.hpp"

/// The compiling CUDA toolkit as 100 * major + minor, or 0 under a host compiler.
#if defined(__CUDACC_VER_MAJOR__)
#define TILEWRIGHT_TOOLKIT (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)
#else
#define TILEWRIGHT_TOOLKIT 0
#endif

// The row of the table that this pass compiles for. A capability newer than the table gets what
// PTX promises it: the family features of its own major version, or else the plain ones.
#if !defined(__CUDA_ARCH__)
#define TILEWRIGHT_PASS_SM 0
#elif __CUDA_ARCH__ == 1010
#define TILEWRIGHT_PASS_SM 110
#elif __CUDA_ARCH__ > 1210
#define TILEWRIGHT_PASS_SM 121
#elif __CUDA_ARCH__ > 1030 && __CUDA_ARCH__ < 1100
#define TILEWRIGHT_PASS_SM 103
#else
#define TILEWRIGHT_PASS_SM (__CUDA_ARCH__ / 10)
#endif

// Before CUDA 12.9 the FEAT macros are the only sign of an `a` target.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FEAT_SM100_ALL) ||  \
    defined(__CUDA_ARCH_FEAT_SM101_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL) || \
    (defined(__CUDA_ARCH_SPECIFIC__) && __CUDA_ARCH__ == TILEWRIGHT_PASS_SM * 10)
#define TILEWRIGHT_PASS_SUFFIX TILEWRIGHT_SUFFIX_a
#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ < 1300
#define TILEWRIGHT_PASS_SUFFIX TILEWRIGHT_SUFFIX_f
#else
#define TILEWRIGHT_PASS_SUFFIX TILEWRIGHT_SUFFIX_
#endif

// Readers of a row of the feature table.
#define TILEWRIGHT_OR_PASS_IS(sm, suffix) \
    || (TILEWRIGHT_PASS_SM == (sm) && TILEWRIGHT_PASS_SUFFIX == TILEWRIGHT_SUFFIX_##suffix)
#define TILEWRIGHT_SPELL_TARGET(sm, suffix) " sm_" #sm #suffix
#define TILEWRIGHT_ROW_HAS_PASS(set, toolkit, text) (0 TILEWRIGHT_SET_##set(TILEWRIGHT_OR_PASS_IS))
#define TILEWRIGHT_ROW_TOOLKIT(set, toolkit, text) toolkit
#define TILEWRIGHT_ROW_TEXT(set, toolkit, text) text
#define TILEWRIGHT_ROW_NEEDS(set, toolkit, text) \
    text " needs one of these targets:" TILEWRIGHT_SET_##set(TILEWRIGHT_SPELL_TARGET)

/// For `#if`: TILEWRIGHT_TOOLKIT_SUPPORTS(wgmma), TILEWRIGHT_ENABLED(wgmma).
#define TILEWRIGHT_TOOLKIT_SUPPORTS(feature) \
    (TILEWRIGHT_TOOLKIT >= TILEWRIGHT_FEATURE_##feature(TILEWRIGHT_ROW_TOOLKIT))
#define TILEWRIGHT_ENABLED(feature) \
    (TILEWRIGHT_TOOLKIT_SUPPORTS(feature) && TILEWRIGHT_FEATURE_##feature(TILEWRIGHT_ROW_HAS_PASS))

#define TILEWRIGHT_FLAG_ADVICE                                                                 \
    ". Pass it as -gencode arch=compute_X,code=sm_X or through tilewright_set_targets; -arch " \
    "also compiles without the suffix"

namespace tilewright {
namespace detail {

/// The target of this device pass. In host code its `sm` is 0.
inline constexpr Target compiled_target{TILEWRIGHT_PASS_SM, Suffix(TILEWRIGHT_PASS_SUFFIX)};

struct FeatureInfo {
    const char* name;
    const char* description;
    const char* requirement;  ///< "wgmma needs one of these targets: sm_90a"
    int first_toolkit;        ///< 100 * major + minor, and at least 1208
};

}  // namespace detail

TILEWRIGHT_CONSTEXPR detail::FeatureInfo info(Feature feature) {
#define TILEWRIGHT_CASE(name)                                          \
    case Feature::name:                                                \
        return {#name, TILEWRIGHT_FEATURE_##name(TILEWRIGHT_ROW_TEXT), \
                TILEWRIGHT_FEATURE_##name(TILEWRIGHT_ROW_NEEDS),       \
                TILEWRIGHT_FEATURE_##name(TILEWRIGHT_ROW_TOOLKIT)};
    switch (feature) { TILEWRIGHT_FOR_EACH_FEATURE(TILEWRIGHT_CASE) }
#undef TILEWRIGHT_CASE
    return {};
}

/// Whether a toolkit, by default the compiling one, can build `feature` for some target.
TILEWRIGHT_CONSTEXPR bool toolkit_supports(Feature feature, int toolkit = TILEWRIGHT_TOOLKIT) {
    return toolkit >= info(feature).first_toolkit;
}

/// Whether this device pass may use `feature`. False in host code.
template <Feature feature>
inline constexpr bool enabled = toolkit_supports(feature) && detail::compiled_target.has(feature);

/// Stops a device pass that lacks `feature`, with one error that lists the targets which have it.
/// Call it from a template, so that the error comes only when the caller is used.
template <Feature feature>
TILEWRIGHT_HOST_DEVICE inline void require() {
#if defined(__CUDA_ARCH__)
    constexpr bool has = detail::compiled_target.has(feature);
#define TILEWRIGHT_GUARD(name)                     \
    static_assert(feature != Feature::name || has, \
                  TILEWRIGHT_FEATURE_##name(TILEWRIGHT_ROW_NEEDS) TILEWRIGHT_FLAG_ADVICE);
    TILEWRIGHT_FOR_EACH_FEATURE(TILEWRIGHT_GUARD)
#undef TILEWRIGHT_GUARD
    static_assert(!has || enabled<feature>, "this instruction needs a newer CUDA toolkit");
#endif
}

}  // namespace tilewright
