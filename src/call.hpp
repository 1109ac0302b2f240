// Which back end serves a call. `linear`, `workspace_bytes` and `explain` all ask here.
#pragma once

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "tilewright/gemm/linear.hpp"

namespace tilewright::detail {

enum class Route {
    cpu,
    sm80,    ///< mma.sync on slabs
    sm90,    ///< wgmma on slabs
    native,  ///< Blackwell's instructions on both operands as they are
    plain,   ///< GPUs before Ampere, and products with nothing to multiply
};

inline constexpr char plain_config[] = "plain";

struct Call {
    Route route;
    gpu::Facts gpu;
    slab::Problem problem;  ///< its pairing is a row of the route's own table
};

/// Empty for the routes that have no planner.
using Plan = std::variant<std::monostate, sm80::Plan, sm90::Plan, native::Plan>;

Plan choose_plan(const Call& call, std::string_view config);
std::size_t workspace_of(const Plan& plan);

/// What x is quantized to when a caller asks for `wanted` beside such weights.
std::optional<Format> resolve_activations(Format format, int64_t cols,
                                          std::optional<Format> wanted);

/// For a GPU that runs that target's code.
WeightOrder order_of(const PackedView& w, Target code);

/// For a GPU that need not be here; its target is empty for the CPU. Reads no data.
Call route(const Input& x, const PackedView& w, const LinearOptions& options, gpu::Facts facts);
Call route(const Input& x, const PackedView& w, const LinearOptions& options);

/// The workspace of that call, but for what its plan adds.
std::size_t staging_bytes(const Call& call, const Input& x, const PackedView& w,
                          const LinearOptions& options);

/// Everything that `route` has not checked.
void check_operands(const Input& x, const PackedView& w, const Output& y,
                    const LinearOptions& options);

inline int64_t output_cols(const PackedView& w, const LinearOptions& options) {
    return options.activation == Activation::swiglu ? w.rows / 2 : w.rows;
}

/// Whether x has or gets a scale for every token and 128 of K.
inline bool scales_by_tile(const Input& x, const PackedView& w) {
    return (x.quantized ? x.quantized->format : w.activations) == Format::fp8_block;
}

/// The type in which 16-bit tensor cores get x, and its terms if that type does not hold it.
struct XForm {
    DType type;
    XTerms terms = {};
};
XForm x_form(const Input& x, const PackedView& w);

/// y's type unless the caller chooses another.
inline DType natural_type(const Input& x) { return x.quantized ? DType::bf16 : x.plain.type; }

}  // namespace tilewright::detail
