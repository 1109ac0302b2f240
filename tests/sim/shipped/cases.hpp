// Calls of the library, each made on the GPU and checked against the CPU back end.
#pragma once

#include <functional>
#include <random>
#include <tilewright/gemm.hpp>

using namespace tilewright;

inline constexpr Device gpu = Device::cuda();

/// Set by --digests: inputs then make sums that round, and results are printed, not checked.
inline bool prints_digests = false;
inline int failures = 0;

/// Small integers, whose sums are exact, or with --digests anything.
Matrix make_values(int64_t rows, int64_t cols, DType type, Device device);

Quantized copy_to(const ConstQuantizedView& q, Device device);

/// Codes of a few bits, with scales that keep sums exact.
Quantized make_weights(Format format, int64_t n, int64_t k, Device device, int seed = 0);

void expect(bool is_right, const std::string& name);

/// The matrices that `call` gives on the two devices must differ by at most `tolerance` times
/// their largest magnitude.
void compare(const std::string& name, const std::function<Matrix(Device)>& call,
             double tolerance = 0);
void compare_codes(const std::string& name, const std::function<Quantized(Device)>& call);

/// The kernels that the calls below reach.
struct Family {
    std::string target = "sm_90a";
    std::string instruction = "wgmma";  ///< how their opcodes start
    std::string config = {};            ///< which leaves the choice among them to the planner
};
inline Family family;
inline std::string_view family_on(Device device) {
    return device.is_gpu() ? std::string_view(family.config) : "";
}

void run_linear(Format format, int64_t m, int64_t n, int64_t k);
/// Each way to divide the work, once.
void run_linear_divisions();
/// Weights and x at the ends of what their types hold.
void run_extreme_values();
/// Epilogues, experts, quantized x and extreme values.
void run_linear_options();
/// Each kernel whose operands have so many bits.
void run_linear_kernels(int operand_bits);
