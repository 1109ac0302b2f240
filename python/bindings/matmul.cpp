// The general GEMM.
#include "tilewright/gemm/matmul.hpp"

#include <algorithm>

#include "matmul/arguments.hpp"
#include "views.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

/// A count, then the strides of a, b, c and out.
using RawBatch = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t>;
/// a, b, out, c and the batch.
using RawProduct =
    std::tuple<RawQuantized, RawQuantized, RawMatrix, std::optional<RawMatrix>, RawBatch>;

/// Checks every product before it runs any. Returns 0, or without running, the bytes of workspace
/// that the call lacks.
std::size_t matmul_if_ready(const std::vector<RawProduct>& products, float alpha,
                            const std::optional<RawMatrix>& device_alpha, float beta, int threads,
                            Address stream, Address workspace, std::size_t bytes) {
    const auto options_for = [&](const std::optional<RawMatrix>& c, const RawBatch& batch) {
        const auto [count, a_stride, b_stride, c_stride, out_stride] = batch;
        return MatmulOptions{.alpha = alpha,
                             .device_alpha = device_alpha ? view(*device_alpha) : MatrixView{},
                             .beta = beta,
                             .c = c ? view(*c) : MatrixView{},
                             .batch = {count, a_stride, b_stride, c_stride, out_stride},
                             .workspace = {pointer<std::byte>(workspace), bytes},
                             .threads = threads};
    };
    std::size_t needed = 0;
    for (const auto& [a, b, out, c, batch] : products) {
        const MatmulOptions options = options_for(c, batch);
        needed = std::max(needed, matmul_workspace_bytes(view(a), view(b), options));
        detail::check_product_out(detail::check_product(view(a), view(b), options), view(out),
                                  options);
    }
    if (needed > bytes) return needed;
    for (const auto& [a, b, out, c, batch] : products) {
        matmul_into(view(a), view(b), view(out), options_for(c, batch), stream_of(stream));
    }
    return 0;
}

}  // namespace

void bind_matmul(nb::module_& module) {
    module.def("matmul", matmul_if_ready, nb::call_guard<nb::gil_scoped_release>());
}
