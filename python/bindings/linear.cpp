// Packing, `linear` and `explain`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include "call.hpp"
#include "packed.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

using RawOperand = std::variant<RawMatrix, RawQuantized>;
/// Bias, activation, residual, offsets, input scale, fast accumulation, config, threads, and batch
/// invariance.
using RawOptions = std::tuple<Maybe, std::optional<RawActivation>, Maybe, Maybe, Maybe, bool,
                              std::string_view, int, bool>;

int id_of(std::optional<Format> format) { return format ? int(*format) : -1; }

template <class Operand>
Operand operand(const RawOperand& raw) {
    return std::visit([](const auto& either) { return Operand(view(either)); }, raw);
}

LinearOptions options_of(const RawOptions& raw) {
    const auto& [bias, activation, residual, offsets, input_scale, fast, config, threads,
                 invariant] = raw;
    LinearOptions options{.bias = maybe(bias),
                          .residual = maybe(residual),
                          .offsets = maybe(offsets),
                          .input_scale = maybe(input_scale),
                          .fast_accumulation = fast,
                          .config = config,
                          .threads = threads,
                          .batch_invariant = invariant};
    set_activation(options, activation);
    return options;
}

/// Returns 0, or without running, the bytes of workspace that the call lacks.
std::size_t linear_if_ready(const RawOperand& raw_x, const RawPacked& w, const RawOperand& raw_y,
                            const RawOptions& raw_options, Address stream, Address workspace,
                            std::size_t bytes) {
    const auto x = operand<Input>(raw_x);
    const auto y = operand<Output>(raw_y);
    LinearOptions options = options_of(raw_options);
    options.workspace = {pointer<std::byte>(workspace), bytes};
    if (bytes == 0) {
        if (const std::size_t needed = workspace_bytes(x, packed(w), y, options)) return needed;
    }
    linear_into(x, packed(w), y, options, stream_of(stream));
    return 0;
}

/// Returns whether the global scale has a value for each row.
bool pack_parts(const std::vector<RawQuantized>& parts, bool are_experts, const RawPacked& out,
                Address stream) {
    PackedView w = packed(out);
    are_experts ? repack(views(parts), w, stream_of(stream))
                : repack(view(parts[0]), w, stream_of(stream));
    return w.scale_per_row;
}

void unpack_part(const RawPacked& raw, int expert, bool scale_per_row, const RawQuantized& out,
                 Address stream) {
    PackedView w = packed(raw);
    w.scale_per_row = scale_per_row;
    unpack_into(w.experts > 0 ? w.expert(expert) : w, view(out), stream_of(stream));
}

nb::tuple as_tuple(const Explanation& explanation) {
    nb::list candidates;
    for (const Candidate& c : explanation.candidates) {
        candidates.append(nb::make_tuple(c.config, c.summary, c.instruction, c.shared_bytes,
                                         c.workspace_bytes, c.estimated_us));
    }
    return nb::make_tuple(explanation.target, explanation.reason, candidates);
}

}  // namespace

void bind_linear(nb::module_& gemm) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    gemm.def("packed_bytes", [](int format, int64_t rows, int64_t cols, int gpu, int activations) {
        return packed_bytes(Format(format), rows, cols, {gpu}, {maybe_format(activations)});
    });
    gemm.def("resolve_activations", [](int format, int64_t cols, int wanted) {
        return id_of(detail::resolve_activations(Format(format), cols, Format(wanted)));
    });
    gemm.def("pack", pack_parts, Unlocked());
    gemm.def("unpack", unpack_part, Unlocked());
    gemm.def("linear", linear_if_ready, Unlocked());
    gemm.def("explain_call",
             [](const RawOperand& x, const RawPacked& w, const RawOptions& options) {
                 return as_tuple(explain(operand<Input>(x), packed(w), options_of(options)));
             });
    gemm.def("explain_shape",
             [](int64_t m, int64_t n, int64_t k, int format, int activations,
                std::string_view target, int sm_count, std::string_view config, bool matmul) {
                 const ExplainOptions options{maybe_format(activations), target, sm_count, config};
                 return as_tuple(matmul ? explain_matmul(m, n, k, Format(format), options)
                                        : explain(m, n, k, Format(format), options));
             });
    gemm.def("explain_matmul", [](const RawQuantized& a, const RawQuantized& b) {
        return as_tuple(explain_matmul(view(a), view(b)));
    });
}
