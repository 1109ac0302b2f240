// `moe`.
#include "packed.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

/// The weights, their bias and their input scale.
using RawProduct = std::tuple<RawPacked, Maybe, Maybe>;
/// Activation, fast accumulation, batch invariance and threads.
using RawOptions = std::tuple<std::optional<RawActivation>, bool, bool, int>;

/// Returns the bytes of workspace that the call needs, and runs it if it has any.
std::size_t moe_if_ready(const RawMatrix& x, const RawProduct& first, const RawProduct& second,
                         const RawMatrix& ids, const RawMatrix& weights, const RawMatrix& y,
                         const RawOptions& raw_options, Address stream, Address workspace,
                         std::size_t bytes) {
    const auto& [gate_up, gate_up_bias, gate_up_scale] = first;
    const auto& [down, down_bias, down_scale] = second;
    const auto& [activation, fast, invariant, threads] = raw_options;
    MoeOptions options{.gate_up_bias = maybe(gate_up_bias),
                       .down_bias = maybe(down_bias),
                       .gate_up_input_scale = maybe(gate_up_scale),
                       .down_input_scale = maybe(down_scale),
                       .fast_accumulation = fast,
                       .batch_invariant = invariant,
                       .workspace = {pointer<std::byte>(workspace), bytes},
                       .threads = threads};
    set_activation(options, activation);
    const MoeWeights w{packed(gate_up), packed(down)};
    const MoeRouting routing{view(ids), view(weights)};
    if (bytes == 0) return moe_workspace_bytes(view(x), w, routing, options);
    moe_into(view(x), w, routing, view(y), options, stream_of(stream));
    return bytes;
}

}  // namespace

void bind_moe(nb::module_& module) {
    module.def("moe", moe_if_ready, nb::call_guard<nb::gil_scoped_release>());
}
