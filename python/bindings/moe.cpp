// `moe`, and `grouped_linear` in the masked layout.
#include "packed.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tilewright;
using namespace tilewright::bindings;

void bind_moe(nb::module_& gemm) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    nb::class_<MoeWeights>(gemm, "MoeWeights")
        .def(nb::init<PackedView, PackedView>(), nb::kw_only(), "gate_up"_a, "down"_a);
    nb::class_<MoeRouting>(gemm, "MoeRouting")
        .def(nb::init<ConstMatrixView, ConstMatrixView>(), nb::kw_only(), "expert_ids"_a,
             "expert_weights"_a);
    bind_layer_options<MoeOptions>(gemm, "MoeOptions")
        .def_rw("gate_up_bias", &MoeOptions::gate_up_bias)
        .def_rw("down_bias", &MoeOptions::down_bias)
        .def_rw("gate_up_input_scale", &MoeOptions::gate_up_input_scale)
        .def_rw("down_input_scale", &MoeOptions::down_input_scale)
        .def_rw("weights_on_input", &MoeOptions::weights_on_input);
    gemm.def("moe_workspace_bytes", moe_workspace_bytes, Unlocked());
    gemm.def(
        "moe",
        [](const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
           const RawMatrix& y, const MoeOptions& options,
           Address stream) { moe_into(x, w, routing, view(y), options, stream_of(stream)); },
        Unlocked());
    gemm.def(
        "masked_linear",
        [](const ConstMatrixView& counts, const ConstMatrixView& x, const PackedView& w,
           const RawMatrix& y, const LinearOptions& options, Address stream) {
            if (options.workspace.empty())
                return masked_workspace_bytes(x, w, counts, view(y), options);
            masked_linear_into(x, w, counts, view(y), options, stream_of(stream));
            return std::size_t(0);
        },
        Unlocked());
}
