// The planner's model with other constants, for bench/fit_planner.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "api/internal.hpp"
#include "families/sm90_cost.hpp"
#include "gemm/packed_map.hpp"
#include "plan/plan.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::detail;
using namespace tilewright::detail::sm90;

namespace {

using Constants = std::array<double, sizeof(Costs) / sizeof(double)>;

struct Points {
    std::vector<Plan> plans;

    void add(std::string_view format, std::string_view activations, int64_t m, int64_t n, int64_t k,
             int sm_count, std::string_view config) {
        const Format x = parse_format(activations);
        const gpu::Facts hopper{{90, Suffix::a}, sm_count};
        const PackedView w =
            describe_packed(parse_format(format), n, k, Device::cuda(), hopper.code, {x});
        const ConstMatrixView tokens{nullptr, x == Format::fp16 ? DType::f16 : DType::bf16, m, k,
                                     w.device};
        plans.push_back(choose_plan(describe_linear(tokens, w, {.config = config}, hopper)));
    }

    std::vector<double> estimates(const Constants& constants) const {
        std::vector<double> times;
        times.reserve(plans.size());
        for (const Plan& plan : plans) {
            times.push_back(estimate_us(plan, std::bit_cast<Costs>(constants)));
        }
        return times;
    }
};

}  // namespace

void bind_planner(nb::module_& module) {
    nb::module_ planner = module.def_submodule("planner");
    planner.attr("costs") = std::bit_cast<Constants>(fitted_costs);
    nb::class_<Points>(planner, "Points")
        .def(nb::init<>())
        .def("add", &Points::add)
        .def("estimates", &Points::estimates);
}
