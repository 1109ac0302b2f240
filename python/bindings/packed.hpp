// Packed weights and activations, as they arrive from Python.
#pragma once

#include "packed_map.hpp"
#include "views.hpp"

namespace tilewright::bindings {

/// Format, N, K, the activations' format or -1, and experts. No value of a weight changes them.
using PackedFacts = std::tuple<int, int64_t, int64_t, int, int>;
/// The bytes, their GPU, the facts, and whether they were written.
using RawPacked = std::tuple<Address, int, PackedFacts, bool>;
using Maybe = std::optional<RawMatrix>;
/// Activation; the gate's interleaved, alpha, offset and limit.
using RawActivation = std::tuple<int, bool, float, float, float>;

inline MatrixView maybe(const Maybe& matrix) { return matrix ? view(*matrix) : MatrixView{}; }

inline std::optional<Format> maybe_format(int id) {
    return id < 0 ? std::nullopt : std::optional(Format(id));
}

inline PackedView packed(const RawPacked& raw) {
    const auto& [data, gpu, facts, was_written] = raw;
    const auto [format, rows, cols, activations, experts] = facts;
    PackedView w{pointer(data), Format(format), rows, cols, {gpu}, maybe_format(activations),
                 experts};
    w.order = detail::order_of(w);
    w.was_written = was_written;
    return w;
}

template <class Options>
void set_activation(Options& options, const std::optional<RawActivation>& raw) {
    options.activation = Activation::none;
    if (!raw) return;
    const auto [kind, interleaved, alpha, offset, limit] = *raw;
    options.activation = Activation(kind);
    options.gate = {interleaved, alpha, offset, limit};
}

}  // namespace tilewright::bindings
