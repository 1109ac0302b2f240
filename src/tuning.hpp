// The configs that `load_tuning` has read. Any thread may ask, while others load.
#pragma once

#include <string>

#include "tilewright/gemm/linear.hpp"

namespace tilewright::detail {

inline constexpr int tuning_version = 1;

/// `options`, with the tuned config for this call if it has one that fits, and the caller has asked
/// for neither a config nor batch invariance. With nothing loaded it costs one atomic load.
LinearOptions with_tuning(const Input& x, const PackedView& w, LinearOptions options);

/// The devices that share a tuning file: "cpu", or a target and SM count such as "sm_90a/132".
std::string device_kind(Device device);

}  // namespace tilewright::detail
