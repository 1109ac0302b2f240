// Values that one pass on the tensor cores cannot hold. Each sum here is exact, so the GPU must
// give the CPU's bits.
#include <cuda_runtime_api.h>

#include <cmath>

#include "cases.hpp"
#include "device/queue.hpp"
#include "gemm/packed_map.hpp"

namespace {

using enum Format;

template <class Value>
Matrix matrix_of(int rows, int cols, DType type, Device device, Value value) {
    const Matrix values(DType::f32, rows, cols);
    for (int i = 0; i < rows * cols; ++i)
        values.view().at<float>(0, i) = float(value(i / cols, i % cols));
    return convert(convert(values, type, Device::cpu()), type, device);
}

/// Token t picks one column of the weights. 1.75 is exact in FP8.
Matrix picking(int m, int k, DType type, Device device) {
    return matrix_of(m, k, type, device,
                     [&](int token, int col) { return col == token * 37 % k ? 1.75 : 0; });
}

Matrix in_fp32(const Input& x, const PackedView& w, LinearOptions options = {}) {
    if (options.config.empty() || !w.device.is_gpu()) options.config = family_on(w.device);
    Matrix y(DType::f32, x.rows(), w.rows, w.device);
    const Buffer workspace(workspace_bytes(x, w, options), w.device);
    options.workspace = workspace.bytes();
    linear_into(x, w, y.view(), options);
    return y;
}

Matrix offsets_of(std::initializer_list<int32_t> starts, Device device) {
    Matrix offsets(DType::s32, 1, int64_t(starts.size()), device);
    cudaMemcpy(offsets.view().data, starts.begin(), 4 * starts.size(), cudaMemcpyDefault);
    return offsets;
}

/// Every row has scales from all over the format's range.
Quantized spread_weights(Format format, int n, int k, Device device, int seed = 0) {
    const Quantized q = make_weights(format, n, k, Device::cpu(), seed);
    const MatrixView scales = q.view().scales;
    for (int64_t i = 0; i < scales.rows * scales.cols; ++i)
        scales.at<uint8_t>(0, i) = format == nvfp4 ? i * 37 % 127 : 8 + (i * 67 + seed) % 232;
    return copy_to(q, device);
}

/// The best candidate for each way to divide the work.
std::vector<std::string> divisions(int m, int n, int k, Format format, Format activations) {
    std::vector<std::string> configs;
    for (const char* division : {"-whole", "-stream", "-cluster2"}) {
        for (const Candidate& c :
             explain(m, n, k, format, {activations, {}, 0, family.config}).candidates) {
            if (!c.config.ends_with(division)) continue;
            configs.push_back(c.config);
            break;
        }
    }
    return configs;
}

void run_spread_scales(Format format, Format activations) {
    constexpr int n = 264, k = 544;
    const DType type = activations == fp16 ? DType::f16 : DType::bf16;
    const std::string name =
        std::string("spread ") + info(format).name + " " + info(activations).name;
    for (const int m : {19, 150}) {
        if (m > 19 && info(info(format).element).bits > 4) continue;
        for (const std::string& config : divisions(m, n, k, format, activations)) {
            compare((name + " ").append(config), [&](Device device) {
                return in_fp32(picking(m, k, type, device),
                               pack(spread_weights(format, n, k, device), {activations}),
                               {.config = config});
            });
        }
    }
    compare(name + " experts", [&](Device device) {
        const Quantized usual = make_weights(format, 24, 160, device);
        const Quantized spread = spread_weights(format, 24, 160, device);
        const ConstQuantizedView experts[] = {usual, spread};
        const Matrix offsets = offsets_of({0, 3, 20}, device);
        return in_fp32(picking(20, 160, type, device), pack(experts, {activations}),
                       {.offsets = offsets});
    });
    compare_codes(name + " unpacked", [&](Device device) {
        return unpack(pack(spread_weights(format, 9, 160, device), {activations}));
    });
}

/// No fp32 factor serves both a row near the bottom of fp32 and one near the top.
void run_far_rows(Format format, Format activations) {
    compare(std::string("far rows of ") + info(format).name, [&](Device device) {
        const Quantized part = make_weights(format, 128, 128, Device::cpu());
        const Quantized q = concat({part});
        q.view().global_scale.at<float>(0, 1) = 0x1p-120f;
        q.view().global_scale.at<float>(0, 2) = 0x1p110f;
        return in_fp32(picking(9, 128, activations == fp16 ? DType::f16 : DType::bf16, device),
                       pack(copy_to(q, device), {activations}));
    });
}

/// Hopper's FP8 accumulator alone would drop most of this.
void run_long_sums(Format format) {
    constexpr int k = 2304;
    for (const int m : {8, 104}) {
        for (const std::string& config : divisions(m, 8, k, format, fp8)) {
            compare("a long sum " + config, [&](Device device) {
                const auto one = [](int, int) { return 1.5; };
                const Quantized w = quantize(
                    matrix_of(8, k, DType::f32, Device::cpu(), one), format,
                    {.global_scale = format == nvfp4 ? std::optional(0x1p-10f) : std::nullopt});
                return in_fp32(matrix_of(m, k, DType::bf16, device, [](int, int) { return 1.75; }),
                               pack(copy_to(w, device), {fp8}), {.config = config});
            });
        }
    }
}

/// Every bit of the fp16 operand counts, and bf16 reaches far outside fp16.
void run_mixed_types(Format format, DType type) {
    constexpr int m = 21, n = 40, k = 300;
    const auto value = [](DType own, int row) {
        return own == DType::f16 ? std::ldexp(2047 - 2 * row, row - 24)
                                 : std::ldexp(255 - 2 * row, 4 * row - 70);
    };
    compare(std::string(info(type).name) + " x on " + info(format).name, [&](Device device) {
        const Matrix w = matrix_of(n, k, info(format).element, device, [&](int row, int col) {
            return value(info(format).element, (row + col) % 29);
        });
        const Matrix x = matrix_of(m, k, type, device, [&](int token, int col) {
            return col == token * 43 % k ? -value(type, token) : 0;
        });
        return in_fp32(x, pack(ConstQuantizedView{format, w}));
    });
}

/// All 24 bits of x count, on weights that are powers of two.
void run_fp32(Format format) {
    constexpr int m = 21, n = 72, k = 544;
    compare(std::string("f32 x on ") + info(format).name, [&](Device device) {
        const Matrix w = matrix_of(n, k, DType::f32, Device::cpu(),
                                   [](int row, int col) { return (row + col) % 5 ? 0 : 4; });
        const Matrix x = matrix_of(m, k, DType::f32, device, [&](int token, int col) {
            return col == token * 43 % k ? std::ldexp(0xFFFFFF - 2 * token, 5 * token - 70) : 0;
        });
        return in_fp32(x, pack(copy_to(quantize(w, format), device)));
    });
}

/// Rows of no expert take no part in NVFP4's dynamic scale.
void run_unowned_rows(int m, int k) {
    compare("rows of no expert", [&](Device device) {
        const Quantized q = make_weights(nvfp4, 8, k, device);
        const ConstQuantizedView experts[] = {q, q};
        const Matrix offsets = offsets_of({1, 3, m - 2}, device);
        const Matrix x = matrix_of(m, k, DType::bf16, device, [&](int token, int col) {
            return token == 0 ? 1e30 : token >= m - 2 ? NAN : col % 16 ? 0 : 2688;
        });
        return in_fp32(x, pack(experts, {nvfp4}), {.offsets = offsets});
    });
}

/// x as two NVFP4 terms is the same on every device, so only the order of the sums differs. Tokens
/// lie far apart in size, one is zeros, and some belong to no expert.
void run_two_terms(Format format, DType type, bool has_experts) {
    constexpr int m = 41, n = 40, k = 544;
    const auto call = [&](Device device) {
        std::mt19937 random(1);
        std::normal_distribution<float> normal;
        const Matrix x = matrix_of(m, k, type, device, [&](int token, int col) {
            return token == 7
                       ? 0
                       : std::ldexp(normal(random), token % 4 - (col == 100 ? -5 : col / 16 % 5));
        });
        const Quantized q = make_weights(format, n, k, device),
                        other = make_weights(format, n, k, device, 1);
        if (!has_experts) return in_fp32(x, pack(q, {nvfp4x2}));
        const ConstQuantizedView experts[] = {q, other};
        const Matrix offsets = offsets_of({1, 4, m - 2}, device);
        return in_fp32(x, pack(experts, {nvfp4x2}), {.offsets = offsets});
    };
    compare(std::string("two terms of x on ") + info(format).name, call, 1e-5);
}

/// These jobs serve GPUs before Ampere, which pack weights as the CPU does.
void run_plain_jobs() {
    constexpr int m = 3, n = 8, k = 256;
    const detail::PackedMap map({.format = fp8_block, .rows = n, .cols = k});
    const auto call = [&](Device device) {
        const detail::Queue queue{device, nullptr};
        const Quantized q = make_weights(fp8_block, n, k, device), back(fp8_block, n, k, device);
        const Buffer bytes(map.bytes(), device);
        const detail::Panels panels = map.panels(bytes.bytes().data());
        queue.run(detail::Fill{{panels.global_scales, DType::f32, 1, n}, 1});
        queue.run(detail::PackPanels{q, panels});
        queue.run(detail::UnpackPanels{back.view(), panels});
        queue.run(detail::PackPanels{back, panels});
        const Matrix values(DType::f32, n, k, device);
        queue.run(detail::DequantizeRows{{values.view(), 0, 0, panels.global_scales}, panels});
        const Matrix x = make_values(m, k, DType::bf16, device), rounded(DType::f32, m, k, device);
        Matrix y(DType::f32, m, n, device);
        queue.run(detail::RoundByTile{x, rounded.view()});
        queue.run(
            detail::ExactGemm{{Format::bf16, rounded}, {}, panels, n, 1, 0, 0, {}, {y.view()}});
        // The same product again, from the weights' values.
        const detail::Epilogue adding{.y = y.view(), .beta = 1, .c = y};
        queue.run(detail::ExactGemm{
            {Format::bf16, rounded}, {Format::bf16, values}, {}, n, 1, 0, 0, {}, adding});
        queue.finish();
        return y;
    };
    compare("plain jobs", call, 1e-6);
}

}  // namespace

void run_extreme_values() {
    if (prints_digests) return;
    for (const Format format : {nvfp4, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8}) {
        for (const Format activations : {bf16, fp16}) run_spread_scales(format, activations);
    }
    for (const Format format : {nvfp4, mxfp4}) {
        run_spread_scales(format, fp8);
        run_long_sums(format);
    }
    for (const Format format : {nvfp4, mxfp4, fp8_row, fp8_block}) {
        for (const Format activations : {bf16, fp16, fp8}) run_far_rows(format, activations);
    }
    run_mixed_types(bf16, DType::f16);
    run_mixed_types(fp16, DType::bf16);
    for (const Format format : {mxfp4, mxfp8, bf16, fp16}) run_fp32(format);
    run_unowned_rows(9, 64);
    run_unowned_rows(40, 2048);
    for (const Format format : {nvfp4, mxfp4, Format::int4, fp8_block, fp16})
        run_two_terms(format, DType::bf16, false);
    run_two_terms(nvfp4, DType::f16, true);
    run_plain_jobs();
}
