#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "api/internal.hpp"
#include "cases.hpp"

namespace {

/// For Hopper's short FP8 accumulator and approximate functions, and then bf16's last bit.
constexpr double inexact = 0.01;

/// Each four weights keep any two, one or none. No zero is negative, as it would not come back so.
Quantized make_pruned(Format format, int64_t n, int64_t k, Device device) {
    const Quantized w = make_weights(format, n, k, Device::cpu());
    std::mt19937 random(n + k);
    const int bytes = detail::code_bits(format) / 8;
    for (int64_t i = 0, first = 0, second = 0; i < n * k; ++i) {
        const int64_t place = i % k % 4;
        if (place == 0) first = random() % 4, second = random() % 4;
        const bool is_zero = detail::nonzeros(w, i / k, i % k) % 2 == 0;
        if (is_zero || (place != first && place != second))
            std::memset(static_cast<char*>(w.view().codes.data) + i * bytes, 0, bytes);
    }
    return copy_to(w, device);
}

struct Setup {
    Format format;
    DType type = DType::bf16;
    std::optional<Format> activations = {};
    bool fast_accumulation = false;
    Sparsity sparsity = Sparsity::none;

    void run(const std::string& config, int64_t m, int64_t n, int64_t k) const {
        const std::string name = std::string(info(format).name) + " " + info(type).name + " " +
                                 (activations ? info(*activations).name : "") +
                                 (fast_accumulation ? " fast " : " ") +
                                 (sparsity == Sparsity::none ? "" : "2:4 ") + config;
        const auto call = [&](Device device) {
            const Matrix bias = make_values(1, n, DType::f32, device);
            const Quantized w = sparsity == Sparsity::none ? make_weights(format, n, k, device)
                                                           : make_pruned(format, n, k, device);
            return linear(make_values(m, k, type, device), pack(w, {activations, sparsity}),
                          {.bias = bias,
                           .fast_accumulation = fast_accumulation,
                           .config = device.is_gpu() ? std::string_view(config) : ""});
        };
        compare(name, call, activations == Format::fp8 ? inexact : 0);
    }
};

struct Config {
    std::string name;
    int tokens = 0, rows = 0, shared_bytes = 0;

    /// On ragged edges, with more tiles than blocks, and with enough K to go round the ring.
    void run(const Setup& setup) const {
        const int column_bits =
            tokens * (setup.activations ? 8 : 16) + rows * info(info(setup.format).element).bits;
        // Packing takes the longest, and a kernel for other x has the ring of its bf16 twin.
        const bool has_twin = setup.type != DType::bf16 && setup.format != Format::fp16;
        const int k = shared_bytes * (has_twin ? 2 : 10) / column_bits;
        setup.run(name, tokens + 3, rows + 24, k / 32 * 32 + 32);
    }
};

/// By kernel, and then by the way of dividing the work.
using Configs = std::map<std::string, std::map<std::string, Config>>;

/// The block-scaled tensor cores take weights as they are, and have their own tests.
bool decodes_weights(const Explanation& plan) {
    const Candidate& first = plan.candidates[0];
    return first.instruction.starts_with("wgmma") || first.config.starts_with("mma-") ||
           first.summary.find("decoded") != std::string::npos;
}

Configs list_configs(Format format, Format activations, bool fast = false,
                     Sparsity sparsity = Sparsity::none) {
    Configs kernels;
    for (const int m : {1, 16, 32, 64, 128, 256, 1024}) {
        for (const int n : {256, 5000}) {
            ExplainOptions options{.activations = activations,
                                   .target = family.target,
                                   .sm_count = 132,
                                   .fast_accumulation = fast,
                                   .sparsity = sparsity};
            if (!decodes_weights(explain(m, n, 8192, format, options))) continue;
            options.config = family.config;
            for (const Candidate& candidate : explain(m, n, 8192, format, options).candidates) {
                const bool has_fp8_operands =
                    candidate.instruction.find("e4m3") != std::string::npos ||
                    candidate.instruction.ends_with("f8f6f4");
                if (!candidate.instruction.starts_with(family.instruction)) continue;
                if (has_fp8_operands != (activations == Format::fp8)) continue;
                // A name is [mma-]TOKENSxROWS...-OCCUPANCY-DIVISION, and clusters have their own
                // kernels.
                const std::string& name = candidate.config;
                const std::string tile = name.substr(name.find_first_of("123456789"));
                const std::string division = name.substr(name.rfind('-'));
                Config config{name, 0, 0, candidate.shared_bytes};
                std::sscanf(tile.c_str(), "%dx%d", &config.tokens, &config.rows);
                const char* grid = division.starts_with("-cluster") ? "c" : "";
                kernels[tile.substr(0, tile.find('-')) + grid].emplace(division, config);
            }
        }
    }
    return kernels;
}

/// The kernels take the divisions in turn.
void run_each(const Setup& setup, const Configs& kernels) {
    static size_t turn = 0;
    for (const auto& [kernel, divisions] : kernels) {
        std::next(divisions.begin(), turn++ % divisions.size())->second.run(setup);
    }
}

/// One expert is empty, and the last rows have none.
void run_experts(Format format, std::optional<Format> activations) {
    const auto call = [&](Device device) {
        const int32_t starts[] = {0, 19, 19, 35};
        const Matrix offsets(DType::s32, 1, 4, device);
        cudaMemcpy(offsets.view().data, starts, sizeof starts, cudaMemcpyDefault);
        const Quantized first = make_weights(format, 136, 288, device);
        const Quantized last = make_weights(format, 136, 288, device, 1);
        const ConstQuantizedView experts[] = {first, first, last};
        return linear(make_values(37, 288, DType::bf16, device), pack(experts, {activations}),
                      {.offsets = offsets, .config = family_on(device)});
    };
    compare(std::string("experts of ") + info(format).name, call, activations ? inexact : 0);
}

void run_options() {
    constexpr int m = 37, n = 96, k = 256;
    const auto x = [](Device device) { return make_values(m, k, DType::bf16, device); };
    const auto w = [](Device device) { return make_weights(Format::nvfp4, n, k, device); };
    for (LinearOptions options : {LinearOptions{.activation = Activation::gelu},
                                  {.activation = Activation::relu2},
                                  {.activation = Activation::geglu, .gate = {.interleaved = true}},
                                  {.activation = Activation::swiglu},
                                  {.activation = Activation::swiglu, .gate = Gate::gpt_oss()}}) {
        const auto call = [&](Device device) {
            options.config = family_on(device);
            return linear(x(device), pack(w(device)), options);
        };
        // The simulator rounds approximate functions correctly, and a GPU does not.
        if (!prints_digests) compare("an activation function", call, inexact);
    }
    run_experts(Format::nvfp4, {});
    run_experts(Format::fp8_block, Format::fp8);
    compare("a residual", [&](Device device) {
        const Matrix residual = make_values(m, n, DType::bf16, device);
        return linear(x(device), pack(w(device)),
                      {.residual = residual, .config = family_on(device)});
    });
    const auto quantized_x = [&](Device device) {
        return linear(quantize(x(device), Format::fp8_row), pack(w(device), {Format::fp8}),
                      {.config = family_on(device)});
    };
    compare("x in FP8", quantized_x, inexact);
    const auto x_by_tile = [&](Device device) {
        const Quantized codes = make_weights(Format::fp8, m, k, device);
        const Matrix scales = make_values(m, k / 128, DType::f32, device);
        return linear(ConstQuantizedView{Format::fp8_block, codes.view().codes, scales},
                      pack(make_weights(Format::fp8_block, n, k, device), {Format::fp8}),
                      {.config = family_on(device)});
    };
    compare("x in FP8 with a scale for every 128", x_by_tile, inexact);
    Setup{Format::nvfp4, DType::bf16, Format::mxfp8}.run(family.config, m, n, k);
    Setup{Format::nvfp4, DType::f16, Format::fp8}.run(family.config, m, n, k);
    Setup{Format::fp8_block, DType::f16, Format::fp8}.run(family.config, m, n + 1, k + 37);
    Setup{Format::mxfp4}.run(family.config, 3, 70, 2880);
}

/// Each kernel that applies a norm: by x's type, K, what it writes, and the weight's type.
void run_norms() {
    const auto run = [](Format format, std::optional<Format> activations, DType type, int k,
                        DType weight_type) {
        const auto call = [&](Device device) {
            const Matrix weight = make_values(1, k, weight_type, device);
            return linear(make_values(5, k, type, device),
                          pack(make_weights(format, 8, k, device), {activations}),
                          {.config = family_on(device), .norm = {weight}});
        };
        if (!prints_digests) compare("a norm of " + std::to_string(k), call, inexact);
    };
    for (const DType type : {DType::bf16, DType::f16}) {
        for (const int k : {160, 4128}) {
            run(Format::mxfp4, {}, type, k, type);
            run(Format::mxfp4, Format::fp8, type, k, type);
        }
    }
    run(Format::fp8_block, Format::fp8, DType::bf16, 168, DType::bf16);
    run(Format::fp8_row, Format::fp8, DType::bf16, 300, DType::f32);
}

Matrix packed_values(const PackedView& w) {
    const Matrix room(DType::f32, w.rows, 256, w.device);
    const MatrixView values = detail::sub_matrix(room.view(), 0, 0, w.rows, w.cols);
    detail::dequantize_window(w, 0, 0, values, nullptr);
    return convert(values, DType::f32, Device::cpu());
}

/// The values that derivatives multiply by, from each packed order.
void run_packed_values() {
    for (int index = 0; index < detail::format_count; ++index) {
        for (const std::optional<Format> activations :
             {std::optional<Format>(), {Format::fp8}, {Format::mxfp8}}) {
            const auto format = Format(index);
            compare(std::string("packed values of ") + info(format).name, [&](Device device) {
                const Quantized q = make_weights(format, 130, 160, device);
                return device.is_gpu() ? packed_values(pack(q, {activations})) : dequantize(q);
            });
        }
    }
}

void run_sparse_kernels(int operand_bits) {
    constexpr Sparsity sparse = Sparsity::two_of_four;
    if (operand_bits == 8 && family.target == "sm_90") return;  // which has them only on wgmma
    if (operand_bits == 8) {
        return run_each({Format::fp8_row, DType::bf16, Format::fp8, false, sparse},
                        list_configs(Format::fp8_row, Format::fp8, false, sparse));
    }
    for (const Format format : {Format::bf16, Format::fp16, Format::fp8_row}) {
        for (const Format x : {Format::bf16, Format::fp16})
            run_each({format, info(x).element, {}, false, sparse},
                     list_configs(format, x, false, sparse));
    }
}

/// What is packed as 2:4 comes back, as codes and as values.
void run_sparse_packing() {
    for (const auto& [format, activations] : {std::pair{Format::bf16, Format::bf16},
                                              {Format::fp8_row, Format::bf16},
                                              {Format::fp8, Format::fp8}}) {
        const PackOptions options{activations, Sparsity::two_of_four};
        const auto weights = [format = format](Device device) {
            return make_pruned(format, 70, 134, device);
        };
        compare_codes("2:4 codes", [&](Device device) {
            return device.is_gpu() ? unpack(pack(weights(device), options)) : weights(device);
        });
        compare("2:4 values", [&](Device device) {
            return device.is_gpu() ? packed_values(pack(weights(device), options))
                                   : dequantize(weights(device));
        });
    }
}

}  // namespace

void run_linear(Format format, int64_t m, int64_t n, int64_t k) { Setup{format}.run("", m, n, k); }

void run_linear_divisions() {
    std::map<std::string, Config> smallest;
    for (const auto& [kernel, divisions] : list_configs(Format::nvfp4, Format::bf16)) {
        for (const auto& [division, config] : divisions) {
            Config& best = smallest.emplace(division, config).first->second;
            if (config.tokens * config.rows < best.tokens * best.rows) best = config;
        }
    }
    for (const auto& [division, config] : smallest) config.run({Format::nvfp4});
}

void run_linear_options() {
    run_options();
    run_norms();
    if (!prints_digests) run_packed_values();
    run_sparse_packing();
    run_extreme_values();
    run_linear_divisions();
}

void run_linear_kernels(int operand_bits) {
    for (int index = 0; index < detail::format_count; ++index) {
        const Format format = Format(index);
        if (detail::kernel_format(format) != format) continue;
        if (operand_bits == 8) {
            run_each({format, DType::bf16, Format::fp8}, list_configs(format, Format::fp8));
            continue;
        }
        run_each({format, DType::bf16}, list_configs(format, Format::bf16));
        run_each({format, DType::f16}, list_configs(format, Format::fp16));
        // INT4 has kernels for float32 x, with the common tiles that are not clustered.
        if (!detail::is_int4(format)) continue;
        Configs common = list_configs(Format::int4_g32, Format::bf16);
        std::erase_if(common, [](const auto& kernel) { return kernel.first.ends_with('c'); });
        run_each({format, DType::f32}, common);
    }
    run_sparse_kernels(operand_bits);
    if (operand_bits != 8 || family.instruction != "wgmma") return;
    // With fewer steps than CTAs, a cluster shrinks, and each CTA then gets more sums.
    for (const int k : {192, 320}) Setup{Format::nvfp4}.run("208x128w2-b1-cluster8", 208, 128, k);
    for (const Format format : {Format::nvfp4, Format::mxfp4, Format::fp8_row})
        run_each({format, DType::bf16, Format::fp8, true}, list_configs(format, Format::fp8, true));
    // The more of x an SM quantizes, the more each thread keeps.
    for (const DType type : {DType::bf16, DType::f16}) {
        for (const auto& [m, k] : {std::pair{130, 1056}, {2, 16416}})
            Setup{Format::nvfp4, type, Format::fp8}.run("", m, 8, k);
    }
}
