// Every function of the C interface, on the GPU if there is one. The data are small multiples of
// powers of two, so plain loops give exact products.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tilewright/tilewright.h>

enum { M = 6, N = 64, K = 64, EXPERTS = 2 };

static void require(bool condition, int line) {
    if (condition) return;
    fprintf(stderr, "line %d failed; the last error is '%s'\n", line, tw_last_error());
    exit(1);
}
#define REQUIRE(condition) require(condition, __LINE__)
#define OK(call) REQUIRE((call) == TW_OK)
#define FAILS(status, words, call) REQUIRE((call) == (status) && strstr(tw_last_error(), words))
#define REFUSES(words, call) FAILS(TW_VALUE_ERROR, words, call)

static const float e2m1[16] = {0, .5f, 1, 1.5f, 2, 3, 4, 6, 0, -.5f, -1, -1.5f, -2, -3, -4, -6};
static float x_values[M][K], w_values[EXPERTS][N][K], bias_values[N];
static uint8_t codes[EXPERTS][N][K / 2], exponents[EXPERTS][N][K / 32];
static tw_tensor *x, *bias, q[EXPERTS];
static tw_packed *dense, *stack;

// Results that main frees.
static tw_tensor* kept[100];
static int kept_count;
static tw_tensor* keep(tw_tensor* tensor) { return kept[kept_count++] = tensor; }

static tw_tensor on_host(void* data, const char* dtype, int rows, int cols) {
    return (tw_tensor){.data = data, .dtype = dtype, .rows = rows, .cols = cols, .device = "cpu"};
}

static tw_tensor* upload(tw_tensor from, const char* dtype) {
    tw_tensor* copy;
    OK(tw_convert(&from, dtype, tw_default_device(), NULL, &copy));
    return keep(copy);
}

static tw_tensor upload_integers(int32_t* values, int rows, int cols) {
    tw_tensor bytes = *upload(on_host(values, "uint8", rows, 4 * cols), "uint8");
    bytes.dtype = "int32";
    bytes.cols = bytes.row_stride = cols;
    return bytes;
}

static tw_tensor* empty(const char* dtype, int64_t rows, int64_t cols) {
    tw_tensor* tensor;
    OK(tw_empty(dtype, rows, cols, tw_default_device(), &tensor));
    return keep(tensor);
}

// Makes a call that names `launch` twice: to size its workspace, and to run.
#define RUN(call)                                          \
    do {                                                   \
        size_t bytes = 1;                                  \
        tw_launch launch = {.query = &bytes};              \
        OK(call);                                          \
        launch = (tw_launch){.workspace_bytes = bytes};    \
        launch.workspace = empty("uint8", 1, bytes)->data; \
        OK(call);                                          \
    } while (0)

// Compares each element with `wanted`, an expression of its row i and column j.
#define MATCHES(tensor, tolerance, wanted)                                          \
    do {                                                                            \
        tw_tensor* got;                                                             \
        OK(tw_convert(tensor, "float64", "cpu", NULL, &got));                       \
        for (int i = 0; i < got->rows; ++i) {                                       \
            for (int j = 0; j < got->cols; ++j) {                                   \
                const double value = ((double*)got->data)[i * got->row_stride + j]; \
                REQUIRE(fabs(value - (wanted)) <= (tolerance) * (1 + fabs(value))); \
            }                                                                       \
        }                                                                           \
        tw_free(got);                                                               \
    } while (0)

static double product(int expert, int token, int row) {
    double sum = 0;
    for (int k = 0; k < K; ++k) sum += x_values[token][k] * w_values[expert][row][k];
    return sum;
}

// MXFP4 as a checkpoint has it. Each block starts with the largest code, so it quantizes to itself.
static void make_data(void) {
    for (int i = 0; i < M * K; ++i) x_values[i / K][i % K] = (float)(rand() % 5 - 2) / 4;
    for (int j = 0; j < N; ++j) bias_values[j] = (float)(j % 7 - 3);
    for (int e = 0; e < EXPERTS; ++e) {
        for (int i = 0; i < N * K; ++i) {
            const int row = i / K, k = i % K, code = k % 32 ? rand() % 16 : 7;
            if (k % 32 == 0) exponents[e][row][k / 32] = (uint8_t)(125 + rand() % 3);
            codes[e][row][k / 2] |= (uint8_t)(code << 4 * (k % 2));
            w_values[e][row][k] = ldexpf(e2m1[code], exponents[e][row][k / 32] - 127);
        }
        q[e] = *upload(on_host(codes[e], "uint8", N, K / 2), "u8");
        q[e].format = "mxfp4";
        q[e].scales = upload(on_host(exponents[e], "uint8", N, K / 32), "u8");
    }
    x = upload(on_host(x_values, "float32", M, K), "bfloat16");
    bias = upload(on_host(bias_values, "f32", 1, N), "f32");
    OK(tw_pack(q, 0, NULL, NULL, &dense));
    OK(tw_pack(q, EXPERTS, NULL, NULL, &stack));
}

static void test_targets(void) {
    char text[100];
    bool has;
    OK(tw_parse_targets("8.0;12.0a SM_90A,80", text, sizeof text));
    REQUIRE(!strcmp(text, "sm_80 sm_120a sm_90a"));
    OK(tw_gencode_flags("120a", 1300, text, sizeof text));
    REQUIRE(!strcmp(text, "-gencode=arch=compute_120a,code=sm_120a"));
    OK(tw_target_has("90a", "wgmma", &has));
    REQUIRE(has);
    OK(tw_target_has("90", "wgmma", &has));
    REQUIRE(!has);
    OK(tw_parse_targets("80", text, 6));
    REFUSES("at least 6", tw_parse_targets("80", text, 5));
    REFUSES("not a GPU target", tw_parse_targets("12", text, sizeof text));
    REFUSES("needs CUDA 12.9", tw_gencode_flags("120f", 1208, text, sizeof text));
    REFUSES("unknown feature", tw_target_has("90a", "warp", &has));
    REFUSES("unknown to tilewright", tw_target_has("107a", "wgmma", &has));
}

static void test_quantizing(void) {
    const tw_tensor* w = upload(on_host(w_values[0], "float32", N, K), "float16");
    tw_tensor *ours, *values;
    OK(tw_quantize(w, "MXFP4", &(tw_quantize_options){.rounding = "floor"}, NULL, &ours));
    REQUIRE(!strcmp(keep(ours)->format, "mxfp4") && ours->cols == K / 2);
    OK(tw_dequantize(ours, NULL, &values));
    MATCHES(keep(values), 0, w_values[0][i][j]);
    OK(tw_quantize(w, "nvfp4", &(tw_quantize_options){.global_scale = 0.25f}, NULL, &ours));
    MATCHES(keep(ours)->global_scale, 0, 0.25);
    REFUSES("rounding", tw_quantize(w, "fp8", &(tw_quantize_options){"floor", 0}, NULL, &ours));
    REQUIRE(ours == NULL);

    // INT4 with zero points: (code - 3) / 2.
    uint8_t pair = 0x90, zero = 3;
    float half = 0.5f;
    tw_tensor int4 = *upload(on_host(&pair, "u8", 1, 1), "u8");
    int4.format = "int4";
    int4.scales = upload(on_host(&half, "f32", 1, 1), "f32");
    int4.zero_points = upload(on_host(&zero, "u8", 1, 1), "u8");
    OK(tw_dequantize(&int4, NULL, &values));
    MATCHES(keep(values), 0, j ? 3 : -1.5);
}

static double gated(double gate, double up) {
    gate = fmin(gate, 7);
    return gate / (1 + exp(-1.5 * gate)) * (fmax(-7, fmin(up, 7)) + 1);
}

static void test_linear(void) {
    const tw_tensor *y = empty("float32", M, N), *half = empty("float32", M, N / 2);
    RUN(tw_linear(x, dense, y, NULL, &launch));
    MATCHES(y, 0, product(0, i, j));

    tw_linear_options options = {.layer.activation = "relu", .bias = bias, .residual = y};
    RUN(tw_linear(x, dense, y, &options, &launch));
    MATCHES(y, 0, fmax(product(0, i, j) + bias_values[j], 0) + product(0, i, j));

    options = (tw_linear_options){.layer = {"swiglu", 1.5f, 1, 7, .gate_interleaved = true}};
    RUN(tw_linear(x, dense, half, &options, &launch));
    MATCHES(half, 1e-5, gated(product(0, i, 2 * j), product(0, i, 2 * j + 1)));

    // With so large an eps, the norm divides by 1024.
    options = (tw_linear_options){.norm_eps = 0x1p20f};
    float gains[K];
    for (int k = 0; k < K; ++k) gains[k] = 2048;
    options.norm_weight = upload(on_host(gains, "f32", 1, K), "f32");
    RUN(tw_linear(x, dense, y, &options, &launch));
    MATCHES(y, 0, 2 * product(0, i, j));

    const tw_tensor offsets = upload_integers((int32_t[]){0, 2, M}, 1, EXPERTS + 1);
    RUN(tw_linear(x, stack, y, &(tw_linear_options){.offsets = &offsets}, &launch));
    MATCHES(y, 0, product(i >= 2, i, j));

    tw_tensor transposed = *y;
    transposed.row_stride = 1;
    transposed.col_stride = M;
    RUN(tw_linear(x, dense, &transposed, NULL, &launch));
    MATCHES(y, 0, product(0, (i * N + j) % M, (i * N + j) / M));
}

static void test_own_memory_and_quantized_x(void) {
    const tw_tensor* y = empty("float32", M, N);
    tw_pack_options options = {.activations = "mxfp8"};
    tw_packed* packed;
    OK(tw_packed_bytes(q, &options, &options.memory_bytes));
    REFUSES("not null", tw_pack(q, 0, &options, NULL, &packed));
    REFUSES("2:4 sparsity is for",
            tw_pack(q, 0, &(tw_pack_options){.sparsity = "2:4"}, NULL, &packed));
    options.memory = empty("uint8", 1, (int64_t)options.memory_bytes)->data;
    REFUSES("but needs", tw_pack(q, EXPERTS, &options, NULL, &packed));
    OK(tw_pack(q + 1, 0, &options, NULL, &packed));
    REFUSES("workspace has 0 bytes", tw_linear(x, packed, y, NULL, NULL));
    RUN(tw_linear(x, packed, y, NULL, &launch));
    MATCHES(y, 0, product(1, i, j));

    tw_tensor *xq, *values;
    OK(tw_quantize(x, "mxfp8", NULL, NULL, &xq));
    keep(xq);
    RUN(tw_linear(xq, packed, y, &(tw_linear_options){.bias = bias}, &launch));
    MATCHES(y, 0, product(1, i, j) + bias_values[j]);
    // N is K, so the codes of x have the shape of a quantized y. Its scale may clip 512 to 448.
    RUN(tw_linear(x, dense, xq, NULL, &launch));
    OK(tw_dequantize(xq, NULL, &values));
    MATCHES(keep(values), 1.0 / 7, product(0, i, j));
    tw_free_packed(packed);
}

static void test_moe(void) {
    static float identity[N][K];
    for (int i = 0; i < N; ++i) identity[i][i] = 1;
    tw_tensor* copies;
    tw_packed* down;
    OK(tw_quantize(upload(on_host(identity, "f32", N, K), "f32"), "mxfp4", NULL, NULL, &copies));
    OK(tw_pack((tw_tensor[]){*keep(copies), *copies}, EXPERTS, NULL, NULL, &down));
    int32_t chosen[M][2];
    float shares[M][2];
    for (int i = 0; i < 2 * M; ++i) {
        chosen[i / 2][i % 2] = (i / 2 + i) % 2;
        shares[i / 2][i % 2] = i % 2 ? 0.25f : 2;
    }
    const tw_tensor ids = upload_integers(chosen[0], M, 2), *y = empty("float32", M, N);
    const tw_tensor* weights = upload(on_host(shares, "f32", M, 2), "f32");
    // The products fit fp16, to which a layer rounds them.
    const tw_tensor* tokens = upload(on_host(x_values, "f32", M, K), "float16");
    const tw_moe_options options = {.layer.activation = "relu", .down_bias = bias};
    RUN(tw_moe(tokens, stack, down, &ids, weights, y, &options, &launch));
    MATCHES(y, 0,
            2 * fmax(product(i % 2, i, j), 0) + fmax(product(1 - i % 2, i, j), 0) / 4 +
                2.25 * bias_values[j]);
    REFUSES("gated", tw_moe(x, stack, down, &ids, weights, y, NULL, NULL));
    tw_free_packed(down);
}

static void test_matmul(void) {
    const tw_tensor* out = empty("float32", M, N);
    RUN(tw_matmul(1, x, q, 0, NULL, out, NULL, &launch));
    MATCHES(out, 0, product(0, i, j));

    // The 128x4 order of scales, with row r at 16 (r % 32) + 4 (r / 32).
    uint8_t tiled[512] = {0};
    for (int r = 0; r < N; ++r) memcpy(tiled + 16 * (r % 32) + 4 * (r / 32), exponents[1][r], 2);
    tw_tensor b = q[1];
    b.scales = upload(on_host(tiled, "u8", 1, 512), "u8");
    tw_matmul_options options = {.b_scale_layout = "128x4"};
    options.device_alpha = upload(on_host(&(float){4}, "f32", 1, 1), "f32");
    RUN(tw_matmul(0.5, x, &b, -3, out, out, &options, &launch));
    MATCHES(out, 0, 2 * product(1, i, j) - 3 * product(0, i, j));

    // Half of x for each expert.
    tw_tensor a = *x, first = *out;
    b = *upload(on_host(w_values, "f32", EXPERTS * N, K), "bf16");
    a.rows = first.rows = M / 2;
    b.rows = N;
    options = (tw_matmul_options){.batch = (int64_t[]){2, M / 2 * K, N * K, 0, M / 2 * N}};
    RUN(tw_matmul(1, &a, &b, 0, NULL, &first, &options, &launch));
    MATCHES(out, 0, product(i >= M / 2, i, j));
}

static void test_matmul_in_other_types(void) {
    double doubles[] = {1 + 0x1p-40, 2};
    const tw_tensor *a = upload(on_host(doubles, "float64", 1, 2), "float64"),
                    *out = empty("float64", 1, 1);
    RUN(tw_matmul(1 + 0x1p-30, a, a, 0, NULL, out, NULL, &launch));
    MATCHES(out, 0, (1 + 0x1p-30) * (5 + 0x1p-39));

    int8_t bytes[] = {-128, 127};
    a = upload(on_host(bytes, "int8", 1, 2), "int8"), out = empty("int32", 1, 1);
    RUN(tw_matmul(1001, a, a, 0, NULL, out, NULL, &launch));
    tw_tensor* sum;
    OK(tw_convert(out, "int32", "cpu", NULL, &sum));
    REQUIRE(*(int32_t*)keep(sum)->data == 1001 * (128 * 128 + 127 * 127));

    float floats[] = {3, 4};
    a = upload(on_host(floats, "float32", 1, 2), "float32"), out = empty("float32", 1, 1);
    RUN(tw_matmul(1, a, a, 0, NULL, out, &(tw_matmul_options){.tf32 = true}, &launch));
    MATCHES(out, 0, 25);
    REFUSES("only to f32",
            tw_matmul(1, x, x, 0, NULL, out, &(tw_matmul_options){.tf32 = true}, NULL));
}

// Gives tw_linear an x with one field changed.
#define REFUSES_X(status, words, change)                             \
    do {                                                             \
        tw_tensor bad = *x;                                          \
        bad.change;                                                  \
        FAILS(status, words, tw_linear(&bad, dense, y, NULL, NULL)); \
    } while (0)

static void test_bad_arguments(void) {
    const tw_tensor* y = empty("bfloat16", M, N);
    tw_tensor* tensor;
    tw_packed* packed;
    REFUSES("targets is NULL", tw_parse_targets(NULL, (char[9]){0}, 9));
    REFUSES("out is NULL", tw_gencode_flags("80", 1300, NULL, 99));
    REFUSES("target is NULL", tw_target_has(NULL, "wgmma", &(bool){0}));
    REFUSES("feature is NULL", tw_target_has("80", NULL, &(bool){0}));
    REFUSES("out is NULL", tw_empty("f32", 1, 1, "cpu", NULL));
    REFUSES("2^56", tw_empty("f32", -1, 1, "cpu", &tensor));
    REFUSES("from is NULL", tw_convert(NULL, "f32", "cpu", NULL, &tensor));
    REFUSES("format is NULL", tw_quantize(x, NULL, NULL, NULL, &tensor));
    REFUSES("one of: nvfp4", tw_quantize(x, "int3", NULL, NULL, &tensor));
    REFUSES("must not have a format", tw_quantize(q, "fp8", NULL, NULL, &tensor));
    REFUSES("must be quantized", tw_dequantize(x, NULL, &tensor));
    REFUSES("q is NULL", tw_pack(NULL, 3, NULL, NULL, &packed));
    REFUSES("experts is -1", tw_pack(q, -1, NULL, NULL, &packed));
    REFUSES("q is NULL", tw_packed_bytes(NULL, NULL, &(size_t){0}));
    REFUSES("x is NULL", tw_linear(NULL, dense, y, NULL, NULL));
    REFUSES("w is NULL", tw_linear(x, NULL, y, NULL, NULL));
    REFUSES("y is NULL", tw_linear(x, dense, NULL, NULL, NULL));
    REFUSES("down is NULL", tw_moe(x, stack, NULL, x, x, y, NULL, NULL));
    REFUSES("ids is NULL", tw_moe(x, stack, stack, NULL, x, y, NULL, NULL));
    REFUSES("b is NULL", tw_matmul(1, x, NULL, 0, NULL, y, NULL, NULL));
    REFUSES("there is no c", tw_matmul(1, x, q, 1, NULL, y, NULL, NULL));
    REFUSES("threads", tw_linear(x, dense, y, NULL, &(tw_launch){.threads = -1}));
    tw_linear_options options = {.layer.activation = "tanh"};
    REFUSES("one of: none, gelu", tw_linear(x, dense, y, &options, NULL));
    options = (tw_linear_options){.layer.fast_accumulation = true};
    REFUSES("fast_accumulation is set", tw_linear(x, dense, y, &options, NULL));

    REFUSES_X(TW_VALUE_ERROR, "not null", data = NULL);
    REFUSES_X(TW_VALUE_ERROR, "x's dtype is NULL", dtype = NULL);
    REFUSES_X(TW_VALUE_ERROR, "x's dtype is 'float'", dtype = "float");
    REFUSES_X(TW_TYPE_ERROR, "x has dtype s32", dtype = "int32");
    REFUSES_X(TW_VALUE_ERROR, "M = -1", rows = -1);
    REFUSES_X(TW_VALUE_ERROR, "K = ", cols = INT64_MAX);
    REFUSES_X(TW_VALUE_ERROR, "negative", col_stride = -1);
    REFUSES_X(TW_VALUE_ERROR, "x's device is NULL", device = NULL);
    REFUSES_X(TW_VALUE_ERROR, "such as cuda:0", device = "cuda");
    REFUSES_X(TW_VALUE_ERROR, "such as cuda:0", device = "cuda:-1");
    REFUSES_X(TW_VALUE_ERROR, "such as cuda:0", device = "cuda:0x");
    REFUSES_X(TW_VALUE_ERROR, "on device cuda:63", device = "cuda:63");
    REFUSES_X(TW_VALUE_ERROR, "no format", scales = x);

    tw_tensor scaled = q[0], missing = on_host(NULL, "f32", 1, 1);
    scaled.global_scale = &missing;
    REFUSES("global_scale is given", tw_dequantize(&scaled, NULL, &tensor));
#if !defined(SANITIZED)  // whose allocators end the program
    FAILS(TW_RUNTIME_ERROR, "memory", tw_empty("f64", 1 << 28, 1 << 28, "cpu", &tensor));
#endif
    tw_free(NULL);
    tw_free_packed(NULL);
}

// Each thread has its own results and messages, with one set of weights.
static void* multiply_and_fail(void* name) {
    tw_tensor *y, *workspace, *none;
    size_t bytes;
    REQUIRE(!strcmp(tw_last_error(), ""));
    OK(tw_empty("float32", M, N, tw_default_device(), &y));
    OK(tw_linear(x, dense, y, NULL, &(tw_launch){.query = &bytes}));
    OK(tw_empty("uint8", 1, (int64_t)bytes, tw_default_device(), &workspace));
    const tw_launch launch = {.workspace = workspace->data, .workspace_bytes = bytes};
    for (int round = 0; round < 10; ++round) {
        REQUIRE(tw_quantize(x, name, NULL, NULL, &none) == TW_VALUE_ERROR);
        OK(tw_linear(x, dense, y, NULL, &launch));
        MATCHES(y, 0, product(0, i, j));
        REQUIRE(strstr(tw_last_error(), name));
    }
    tw_free(workspace);
    tw_free(y);
    return NULL;
}

static void test_threads(void) {
    char names[4][8] = {"first", "second", "third", "fourth"};
    pthread_t threads[4];
    for (int i = 0; i < 4; ++i)
        REQUIRE(!pthread_create(threads + i, NULL, multiply_and_fail, names[i]));
    for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
}

int main(void) {
    make_data();
    test_targets();
    test_quantizing();
    test_linear();
    test_own_memory_and_quantized_x();
    test_moe();
    test_matmul();
    test_matmul_in_other_types();
    test_bad_arguments();
    test_threads();
    tw_free_packed(dense);
    tw_free_packed(stack);
    while (kept_count > 0) tw_free(kept[--kept_count]);
    printf("passed on %s\n", tw_default_device());
    return 0;
}
