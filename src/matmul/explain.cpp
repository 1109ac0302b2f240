// Puts the path that `matmul` takes into words.
#include "explain.hpp"

#include "checks.hpp"
#include "cpu/linear.hpp"
#include "matmul/arguments.hpp"
#include "matmul/backends.hpp"

namespace tilewright {

using namespace detail;

namespace {

Candidate hopper_candidate(const MatmulPath::HopperPlan& plan) {
    const sm90_matmul::Tile& t = plan.tile;
    return {join(t.rows, "x", t.cols, "x", t.depth()),
            join(t.rows, " x ", t.cols, " on ", t.groups(), " warpgroups, ", t.stages(),
                 " stages of K = ", t.depth(), "; ", plan.schedule.tiles() * plan.team,
                 " tiles on ", plan.schedule.blocks * plan.team, " blocks"),
            t.atom().ptx().c_str(), t.shared_bytes()};
}

std::string reason_for(const MatmulPath& path, Target code) {
    if (!path.copies_a && !path.copies_b)
        return "the tensor cores take both operands in their own formats";
    return join("no kernel for ", to_string(code), " takes these formats and strides, so ",
                !path.copies_b   ? "a is"
                : !path.copies_a ? "b is"
                                 : "a and b are",
                " first written to the workspace as ", info(path.copy_type).name,
                ": the slower exact path");
}

Explanation explain_product(const Product& product, const MatmulOptions& options,
                            gpu::Facts facts) {
    const Device device = product.a.first.codes.device;
    Scratch counter;
    const MatmulPath path = multiply(product, options, counter, {device, nullptr}, facts);
    Explanation result{to_string(facts.target), reason_for(path, facts.code), {}};
    if (!device.is_gpu()) {
        result = cpu::explain("");
        result.candidates.resize(1);
    } else if (const auto* plan = std::get_if<native::Plan>(&path.plan)) {
        result.candidates = {native_candidate(*plan)};
    } else if (const auto* hopper = std::get_if<MatmulPath::HopperPlan>(&path.plan)) {
        result.candidates = {hopper_candidate(*hopper)};
    } else {
        result.reason =
            join(facts.code.has(Feature::cp_async) ? "an extent is 0"
                                                   : "tensor-core kernels start at sm_80",
                 ", so the slower exact kernel runs");
        result.candidates = {{"plain", "one thread for each element, in fp32", "fma.rn.f32"}};
    }
    result.candidates[0].workspace_bytes = counter.used();
    return result;
}

BatchedOperand imagined_operand(const char* name, Format format, int64_t rows, int64_t k,
                                Device device) {
    check_weight_shape(name, format, rows, k);
    const auto [scale_rows, scale_cols] = scale_shape(format, rows, k);
    return {{format,
             {nullptr, code_type(format), rows, code_cols(format, k), device},
             {nullptr, info(format).scale, scale_rows, scale_cols, device}},
            0};
}

}  // namespace

Explanation explain_matmul(const MatmulOperand& a, const MatmulOperand& b,
                           const MatmulOptions& options) {
    const Product product = check_product(a, b, options);
    const Device device = a.view.codes.device;
    return explain_product(product, options, device.is_gpu() ? gpu::facts(device) : gpu::Facts{});
}

Explanation explain_matmul(int64_t m, int64_t n, int64_t k, Format format,
                           const ExplainOptions& options) {
    if (!options.config.empty()) {
        fail("config is ", detail::quoted(options.config), ", but matmul takes none: leave it out");
    }
    const bool on_cpu = plain_name(options.target) == "cpu";
    const Device device = on_cpu ? Device::cpu() : Device::cuda();
    const Format a = options.activations.value_or(format == Format::fp16 ? format : Format::bf16);
    return explain_product({imagined_operand("a", a, m, k, device),
                            imagined_operand("b", format, n, k, device),
                            1,
                            {}},
                           {}, on_cpu ? gpu::Facts{} : imagined_gpu(options));
}

}  // namespace tilewright
