// The planner's model with other constants, for bench/fit_planner.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "sm90/cost.hpp"
#include "tilewright/gemm/operations.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::detail::sm90;

namespace {

using Constants = std::array<double, sizeof(Costs) / sizeof(double)>;

struct Points {
    std::vector<std::pair<Problem, Plan>> plans;

    void add(std::string_view format, std::string_view activations, int64_t m, int64_t n, int64_t k,
             int sm_count, std::string_view config) {
        const DType operand = info(parse_format(activations)).element;
        const Problem problem{m, n, k, find_pairing(parse_format(format), operand), sm_count};
        plans.emplace_back(problem, choose_plan(problem, config));
    }

    std::vector<double> estimates(const Constants& constants) const {
        std::vector<double> times;
        times.reserve(plans.size());
        for (const auto& [problem, plan] : plans) {
            times.push_back(estimate_us(problem, plan, std::bit_cast<Costs>(constants)));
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
