// Runs every sm_120 or sm_100 kernel through `linear`, on whichever of the two the runtime offers,
// and compares with the CPU back end. The device shows three SMs.
//
//   --decoded          runs sm_100's other kernels on six SMs, where pairs of blocks can split K
//   --without PTX      runs one kernel without the instructions that start so
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

#include "shipped/cases.hpp"
#include "shipped/intercept.hpp"

namespace {

using enum Format;

struct Pair {
    Format x, w;

    std::string name() const { return std::string(info(x).name) + " x " + info(w).name; }
    bool is_plain() const { return info(w).scaling == detail::Scaling::none; }
    /// What a test makes x in. Some formats can only be made on the way in.
    bool takes_plain_x() const { return is_plain() || x == nvfp4x2; }
    Format given_x() const { return x == nvfp4x2 ? bf16 : x; }
    PackOptions pack_options() const { return {is_plain() ? std::nullopt : std::optional(x)}; }
};

struct Tiling {
    std::string name;
    int tokens = 0, rows = 0, depth = 0, stages = 0;
};

/// The kernels of that pair, if it has native ones here, or else if it has `decoded` ones.
std::vector<Tiling> tilings(Pair pair, bool decoded = false) {
    std::vector<Tiling> all;
    for (const Candidate& c : explain(64, 512, 1024, pair.w, {.activations = pair.x}).candidates) {
        Tiling t{c.config.substr(0, c.config.find('-'))};
        const bool decodes =
            c.config.starts_with("mma-") || c.summary.find("decoded") != std::string::npos;
        if (decodes != decoded || !c.config.ends_with("-whole")) continue;
        std::sscanf(t.name.c_str(), "%dx%dx%d", &t.tokens, &t.rows, &t.depth);
        t.stages = std::stoi(c.summary.substr(c.summary.rfind(' ', c.summary.find(" stages") - 1)));
        all.push_back(t);
    }
    return all;
}

/// Gaussian values, whose size changes from row to row and along K, so that every bit of the codes
/// and every scale counts.
Quantized gaussian(Format format, int64_t rows, int64_t k, int seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    const Matrix values(DType::f32, rows, k);
    float size = 1;
    for (int64_t i = 0; i < rows * k; ++i) {
        if (i % 16 == 0) size = float(1 + random() % 8);
        values.view().at<float>(0, i) = size * normal(random);
    }
    return quantize(values, format);
}

/// What fp32 sums in another order may differ by, relative to the largest.
constexpr double sum_order = 1e-5;

/// Into a y of that type, whose old contents show if a row is left out.
Matrix linear_as(DType type, const Input& x, const PackedView& w, LinearOptions options) {
    if (!w.device.is_gpu()) options.config = {};
    const int64_t n = options.activation == Activation::swiglu ? w.rows / 2 : w.rows;
    Matrix y = make_values(x.rows(), n, type, w.device);
    const Buffer workspace(workspace_bytes(x, w, options), w.device);
    options.workspace = workspace.bytes();
    linear_into(x, w, y.view(), options);
    return y;
}

/// Exact operands go through the stores of 16-bit pairs, and Gaussian ones through the others.
void run_dense(Pair pair, const std::string& config, int m, int n, int k, DType type) {
    const auto operand = [&](Format format, int rows, Device device) {
        return type == DType::f32 ? copy_to(gaussian(format, rows, k, rows), device)
                                  : make_weights(format, rows, k, device);
    };
    const auto call = [&](Device device) {
        const Quantized x = operand(pair.given_x(), m, device);
        const Matrix bias = make_values(1, n, DType::bf16, device);
        return linear_as(type, pair.takes_plain_x() ? Input(x.view().codes) : Input(x),
                         pack(operand(pair.w, n, device), pair.pack_options()),
                         {.bias = bias, .config = config});
    };
    compare(pair.name() + " " + config + " to " + info(type).name, call,
            type == DType::f32 ? sum_order : 0);
}

/// Four ragged tiles, and so much K that the block with two of them goes round its ring.
void run_each_kernel(Pair pair) {
    static int turn = 0;
    constexpr DType types[] = {DType::bf16, DType::f32, DType::f16};
    for (const Tiling& t : tilings(pair)) {
        // Two terms round even small integers.
        const DType type = pair.x == nvfp4x2 ? DType::f32 : types[turn++ % 3];
        // Wider codes have sums that overflow f16.
        const bool is_narrow = info(info(pair.w).element).bits == 4 && pair.x == pair.w;
        run_dense(pair, t.name + "-whole", t.tokens + 3, t.rows + (type == DType::f32 ? 21 : 22),
                  t.stages / 2 * t.depth + (pair.w == nvfp4 ? 48 : 96),
                  type == DType::f16 && !is_narrow ? DType::bf16 : type);
    }
    ++turn;
}

/// Every way to split K that `explain` lists for one tile and for five.
void run_splits(Pair pair) {
    for (const Tiling& t : tilings(pair)) {
        for (const auto& [tiles, split] : {std::pair{1, "-even"}, {5, "-stream"}}) {
            const int m = t.tokens - 5, n = tiles * t.rows - 40, k = 3 * t.depth + 64;
            if (tiles > 1 && t.tokens > 32) continue;
            for (const Candidate& c :
                 explain(m, n, k, pair.w, {.activations = pair.x}).candidates) {
                if (c.config == t.name + split) run_dense(pair, c.config, m, n, k, DType::bf16);
            }
        }
    }
}

/// So many tiles that on sm_100 a team goes round the replies of launch control, and uses both of
/// its accumulators several times.
void run_many_tiles(const Tiling& t) {
    run_dense({nvfp4, nvfp4}, t.name + "-whole", t.tokens - 1, 12 * t.rows - 2, 32, DType::bf16);
}

/// An empty expert, rows that belong to none, and offsets that go back or past the end.
void run_experts(Pair pair, const Tiling& t, bool quantizes = false) {
    const int m = t.tokens + 30, n = 136, k = 160;
    const int32_t starts[] = {3, 10, 10, 8, t.tokens + 21, t.tokens == 32 ? m + 9 : m - 2};
    const std::string config = t.name + "-whole";
    const auto call = [&](Device device) {
        const Matrix offsets(DType::s32, 1, 6, device),
            bias = make_values(5, n, DType::f32, device);
        cudaMemcpy(offsets.view().data, starts, sizeof starts, cudaMemcpyDefault);
        std::vector<Quantized> owners;
        owners.reserve(5);
        for (int e = 0; e < 5; ++e) owners.push_back(copy_to(gaussian(pair.w, n, k, e), device));
        const std::vector<ConstQuantizedView> experts(owners.begin(), owners.end());
        const Quantized x = copy_to(gaussian(quantizes ? bf16 : pair.given_x(), m, k, 9), device);
        return linear_as(DType::f32,
                         pair.takes_plain_x() || quantizes ? Input(x.view().codes) : Input(x),
                         pack(experts, pair.pack_options()),
                         {.bias = bias, .offsets = offsets, .config = config});
    };
    compare("experts of " + pair.name() + " " + config, call, sum_order);
}

/// x is quantized on the way in, and the weights have a global scale for each row.
void run_epilogues(Pair pair) {
    constexpr int m = 37, n = 48, k = 160;
    const std::pair<Activation, Gate> cases[] = {{Activation::gelu, {}},
                                                 {Activation::swiglu, {}},
                                                 {Activation::swiglu, Gate::gpt_oss()},
                                                 {Activation::none, {}}};
    for (const auto& [activation, gate] : cases) {
        const auto call = [&, activation = activation, gate = gate](Device device) {
            const Quantized w =
                copy_to(concat({gaussian(pair.w, 8, k, 1), gaussian(pair.w, n - 8, k, 2)}), device);
            const int cols = activation == Activation::swiglu ? n / 2 : n;
            const Matrix residual = make_values(m, cols, DType::f16, device);
            return linear_as(DType::f32, make_values(m, k, DType::bf16, device),
                             pack(w, pair.pack_options()),
                             {.activation = activation, .gate = gate, .residual = residual});
        };
        compare("an epilogue on " + pair.name(), call, 10 * sum_order);
    }
}

Matrix gaussian_tokens(int m, int k, DType type, Device device) {
    const Matrix values = dequantize(gaussian(bf16, m, k, 3));
    return convert(convert(values, type, Device::cpu()), type, device);
}

/// x is quantized into each tiling's order of scales, which must give the numbers that the CPU has.
void run_quantizing(Pair pair) {
    const auto run = [&](const std::string& config, int m, int k, DType type, int skipped_cols,
                         bool is_static) {
        const auto call = [&](Device device) {
            const Matrix wide = gaussian_tokens(m, k + skipped_cols, type, device);
            const Matrix scale = make_values(1, 1, DType::f32, device);
            ConstMatrixView x = wide;
            x.cols = k;
            return linear_as(
                DType::f32, x,
                pack(copy_to(gaussian(pair.w, 24, k, 1), device), pair.pack_options()),
                {.input_scale = is_static ? scale : ConstMatrixView{}, .config = config});
        };
        compare("quantizing for " + pair.name() + " " + config, call, sum_order);
    };
    const int k = pair.w == nvfp4 ? 208 : 160;
    int turn = 0;
    for (const Tiling& t : tilings(pair)) {
        run(t.name + "-whole", t.tokens + 9, k, ++turn % 2 ? DType::bf16 : DType::f16, 8, false);
    }
    run("", 5, k, DType::bf16, 1, false);  // rows that are not aligned
    if (pair.x != nvfp4) return;
    // Too large for every block to find its scale.
    for (const DType type : {DType::bf16, DType::f16}) run("", 25, 2880, type, 0, false);
    run("", 5, k, DType::bf16, 0, true);
    run("", 5, k, DType::bf16, 1, true);
}

/// Row 0 alone and among 70, which take different tiles.
void run_batch_invariant(Pair pair) {
    constexpr int n = 40, k = 2880;
    const Packed w = pack(copy_to(gaussian(pair.w, n, k, 1), gpu), pair.pack_options());
    const Quantized x = copy_to(gaussian(pair.x, 70, k, 2), gpu);
    ConstQuantizedView first = x;
    first.codes.rows = first.scales.rows = 1;
    const auto row_of = [&](const ConstQuantizedView& tokens) {
        return convert(linear_as(DType::f32, tokens, w, {.batch_invariant = true}), DType::f32, {});
    };
    expect(std::memcmp(row_of(first).view().data, row_of(x).view().data, 4 * n) == 0,
           "a row depends on M");
    run_dense(pair, "", 1, n, k, DType::f32);
}

/// Scales that are powers of two run as MXFP8, and others in fp32. The same launch is right for
/// both.
void run_tile_scales() {
    if (tilings({mxfp8, fp8_block}).empty()) return;
    constexpr int m = 40, n = 136, k = 416;
    const Quantized x = copy_to(gaussian(mxfp8, m, k, 1), gpu);
    Packed w = pack(make_weights(fp8_block, n, k, gpu), {mxfp8});
    const auto says = [&](const char* words) { return explain(x, w).reason.ends_with(words); };
    expect(says("run as MXFP8"), "powers of two are not MXFP8");
    PackedView view = w;
    repack(copy_to(gaussian(fp8_block, n, k, 2), gpu), view);
    expect(says("applied in fp32"), "other scales are not applied in fp32");
    for (const Tiling& t : tilings({mxfp8, fp8_block})) {
        for (const DType type : {DType::bf16, DType::f32})
            run_dense({mxfp8, fp8_block}, t.name + "-whole", m, 3 * t.rows + 8, k, type);
    }
    run_dense({mxfp8, fp8_block}, "32x128x128-stream", 20, 600, k, DType::f32);
}

/// What tests/sim/shipped leaves out: experts on every tile, and every tile's ways to split K.
void run_decoded() {
    for (const Pair pair : {Pair{mxfp8, nvfp4}, {fp8, fp8_block}}) {
        expect(tilings(pair, true).size() == 5, "tiles are missing");
        for (const Tiling& t : tilings(pair, true)) {
            run_experts(pair, t, true);
            if (t.tokens > 128 || pair.w != nvfp4) continue;
            const int workers = shown_sms * 128 / t.rows;
            run_dense(pair, t.name + "-even", t.tokens - 5, t.rows - 40, 416, DType::f32);
            run_dense(pair, t.name + "-stream", 20, (workers - 1) * t.rows - 40, 416, DType::f32);
        }
    }
    run_batch_invariant({mxfp8, nvfp4});
}

/// Weights that TMA cannot reach, and on sm_100 a quantized x beside 16-bit weights.
void run_misfits() {
    constexpr int m = 3, n = 9, k = 64;
    try {
        const Buffer room(packed_bytes(mxfp4, n, k, gpu, {mxfp8}) + 16, gpu);
        pack_into(make_weights(mxfp4, n, k, gpu), room.bytes().subspan(16), {mxfp8});
        expect(false, "weights were packed at an odd multiple of 16 bytes");
    } catch (const Error& error) {
        expect(std::string_view(error.what()).ends_with("multiple of 32"), error.what());
    }
    if (tilings({bf16, bf16}).empty()) return;
    for (const Format format : {bf16, fp16}) {
        compare("quantized x on 16-bit weights", [&](Device device) {
            return linear(make_weights(nvfp4, m, k, device),
                          pack(make_weights(format, n, k, device)));
        });
        compare("FP8 x on 16-bit weights", [&](Device device) {
            return linear(make_values(m, k, DType::bf16, device),
                          pack(make_weights(format, n, k, device), {fp8}));
        });
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (capability() < 100) {
        std::puts("skipped: no Blackwell GPU");
        return 77;
    }
    if (argc == 2 && std::string_view(argv[1]) == "--decoded") {
        shown_sms = 6;
        run_decoded();
        return failures != 0;
    }
    if (argc == 3 && std::string_view(argv[1]) == "--without") {
        remove_instructions(argv[2]);
        capability() < 120 ? run_many_tiles({"256x256x256", 256, 256})
                           : run_dense({nvfp4, nvfp4}, "16x128x256-whole", 3, 8, 2048, DType::bf16);
        return failures != 0;
    }
    const Pair pairs[] = {{nvfp4, nvfp4},        {mxfp4, mxfp4},      {mxfp8, mxfp4},
                          {mxfp8, mxfp6_e2m3},   {mxfp8, mxfp6_e3m2}, {mxfp8, mxfp8},
                          {fp8_row, fp8_row},    {bf16, bf16},        {fp16, fp16},
                          {nvfp4x2, nvfp4},      {fp8_row, mxfp4},    {fp8_row, mxfp6_e2m3},
                          {fp8_row, mxfp6_e3m2}, {fp8_row, mxfp8},    {mxfp8, fp8_block}};
    for (const Pair pair : pairs) {
        const std::vector<Tiling> all = tilings(pair);
        if (all.empty()) continue;
        run_each_kernel(pair);
        compare_codes("unpack " + pair.name(), [&](Device device) {
            return unpack(pack(copy_to(gaussian(pair.w, 131, 96, 0), device), pair.pack_options()));
        });
        if (pair.x != nvfp4) run_experts(pair, all[0]);
    }
    for (const Tiling& t : tilings(pairs[0])) {
        run_many_tiles(t);
        run_experts(pairs[0], t);
    }
    for (const Tiling& t : tilings(pairs[2])) run_experts(pairs[2], t, true);
    run_experts(pairs[0], tilings(pairs[0])[0], true);
    run_dense({fp8, fp8}, "", 5, 20, 77, DType::f32);
    compare_codes("unpack fp8", [](Device device) {
        return unpack(pack(copy_to(gaussian(fp8, 9, 77, 0), device), {fp8}));
    });
    run_splits(pairs[0]);
    for (const Pair pair : {pairs[0], pairs[3], pairs[6]}) run_epilogues(pair);
    for (const Pair pair : {pairs[0], pairs[1], pairs[5], pairs[6], pairs[9], pairs[10]})
        run_quantizing(pair);
    run_batch_invariant(pairs[2]);
    run_tile_scales();
    run_misfits();

    const char* own_family = capability() < 120 ? "5sm1006Kernel" : "5sm120";
    for (const char* own : {own_family, "tile_scales", "QuantizeTiles", "CopyCodes"})
        failures += count_unlaunched(own);
    std::printf("%d failures\n", failures);
    return failures != 0;
}
