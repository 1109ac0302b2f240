// What the calls on packed weights share.
#pragma once

#include "api/checks.hpp"
#include "gemm/packed_map.hpp"
#include "views.hpp"

namespace tilewright::bindings {

inline std::optional<Format> maybe_format(int id) {
    return id < 0 ? std::nullopt : std::optional(Format(id));
}

inline void make_packed_view(PackedView* place, Address data, int gpu, int format, int64_t rows,
                             int64_t cols, int activations, int experts, int sparsity,
                             bool was_written) {
    PackedView w{pointer(data), Format(format), rows, cols, {gpu}, maybe_format(activations),
                 experts};
    w.sparsity = Sparsity(sparsity);
    w.order = detail::order_of(w, detail::facts_of(w.device).code);
    w.was_written = was_written;
    new (place) PackedView(w);
}

/// `bind_options`, and the fields that `linear` and `moe` both have.
template <class Options>
nanobind::class_<Options> bind_layer_options(nanobind::module_& gemm, const char* name) {
    return bind_options<Options>(gemm, name)
        .def_rw("activation", &Options::activation)
        .def_rw("gate", &Options::gate)
        .def_rw("fast_accumulation", &Options::fast_accumulation)
        .def_rw("batch_invariant", &Options::batch_invariant);
}

}  // namespace tilewright::bindings
