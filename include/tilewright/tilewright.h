// tilewright for C99, and for languages that call C. Link with -ltilewright.
// Any thread may call any function. Strings and structs are read only during a call. A field left 0
// or NULL has its default, and NULL options are all defaults. A `stream` is a cudaStream_t.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The errors are those that Python raises.
typedef enum tw_status { TW_OK, TW_VALUE_ERROR, TW_TYPE_ERROR, TW_RUNTIME_ERROR } tw_status;
/// Why this thread's last failed call failed. Never NULL, and valid until its next failure.
const char* tw_last_error(void);

/// Targets may have any usual spelling. `out` gets words with spaces between them.
tw_status tw_parse_targets(const char* targets, char* out, size_t capacity);
/// nvcc's flags. `toolkit` is 100 * major + minor, such as 1209.
tw_status tw_gencode_flags(const char* targets, int toolkit, char* out, size_t capacity);
tw_status tw_target_has(const char* target, const char* feature, bool* out);
/// "cuda:0" if this build has GPU code and the machine has a GPU, else "cpu".
const char* tw_default_device(void);

/// A matrix; a vector is one row. With a `format` it is quantized, and `data` holds the codes.
typedef struct tw_tensor {
    void* data;
    const char* dtype;               ///< "bfloat16" or "bf16", "float32" or "f32", "uint8"...
    int64_t rows, cols;              ///< of `data`, so a byte of two FP4 codes is one column
    const char* device;              ///< "cpu", "cuda:0", "cuda:1"...
    int64_t row_stride, col_stride;  ///< in elements; row-major by default
    const char* format;              ///< "nvfp4", "mxfp8", "int4"...
    const struct tw_tensor *scales, *global_scale, *zero_points;
} tw_tensor;

typedef struct tw_quantize_options {
    const char* rounding;
    float global_scale;
} tw_quantize_options;
/// These four allocate `*out`, for tw_free, or else set it to NULL. They synchronize the stream.
tw_status tw_empty(const char* dtype, int64_t rows, int64_t cols, const char* device,
                   tw_tensor** out);
tw_status tw_convert(const tw_tensor* from, const char* dtype, const char* device, void* stream,
                     tw_tensor** out);
tw_status tw_quantize(const tw_tensor* w, const char* format, const tw_quantize_options* options,
                      void* stream, tw_tensor** out);
tw_status tw_dequantize(const tw_tensor* q, void* stream, tw_tensor** out);
void tw_free(tw_tensor* tensor);

/// Weights in the order that their device's kernel reads them.
typedef struct tw_packed tw_packed;
typedef struct tw_pack_options {
    const char* activations;  ///< the format that calls quantize x to
    void* memory;             ///< yours, which must outlive the result; allocated by default
    size_t memory_bytes;      ///< tw_packed_bytes for each expert
    const char* sparsity;     ///< "2:4" for weights that are pruned so
} tw_pack_options;
/// q is an array of `experts` tensors, or with 0 a dense layer. Synchronizes the stream.
tw_status tw_pack(const tw_tensor* q, int experts, const tw_pack_options* options, void* stream,
                  tw_packed** out);
tw_status tw_packed_bytes(const tw_tensor* q, const tw_pack_options* options, size_t* out);
void tw_free_packed(tw_packed* packed);

/// Where a product runs. On a GPU it is asynchronous, and can be captured in a CUDA graph.
typedef struct tw_launch {
    void* stream;
    void* workspace;  ///< on the device, with any contents; calls that may overlap need their own
    size_t workspace_bytes;
    size_t* query;  ///< if given, the call only stores here how much workspace it needs
    int threads;    ///< the most CPU threads to use; all by default
} tw_launch;

/// The options that tw_linear and tw_moe share.
typedef struct tw_layer_options {
    const char* activation;  ///< "gelu", "swiglu"...; by default "none", or for tw_moe "swiglu"
    float gate_alpha, gate_offset, gate_limit;  ///< by default 1, 0 and no limit
    bool gate_interleaved, gate_limits_output, fast_accumulation, batch_invariant;
} tw_layer_options;

typedef struct tw_linear_options {
    tw_layer_options layer;
    const tw_tensor *bias, *residual, *offsets, *input_scale, *norm_weight;
    float norm_eps;  ///< 1e-6 by default
} tw_linear_options;
/// y = activation(norm(x) w^T + bias) + residual. x and y may be quantized.
tw_status tw_linear(const tw_tensor* x, const tw_packed* w, const tw_tensor* y,
                    const tw_linear_options* options, const tw_launch* launch);

typedef struct tw_moe_options {
    tw_layer_options layer;
    const tw_tensor *gate_up_bias, *down_bias, *gate_up_input_scale, *down_input_scale;
} tw_moe_options;
/// y[t] = the sum over j of weights[t, j] down(activation(gate_up(x[t]))), for expert ids[t, j].
tw_status tw_moe(const tw_tensor* x, const tw_packed* gate_up, const tw_packed* down,
                 const tw_tensor* ids, const tw_tensor* weights, const tw_tensor* y,
                 const tw_moe_options* options, const tw_launch* launch);

typedef struct tw_matmul_options {
    const tw_tensor* device_alpha;                ///< one value, which multiplies alpha
    const char *a_scale_layout, *b_scale_layout;  ///< "row_major" or "128x4"
    const int64_t* batch;  ///< 5 numbers: the count, and the strides of a, b, c and out
    bool tf32;             ///< lets a GPU round float32 operands to TF32
} tw_matmul_options;
/// out = alpha a b^T + beta c, where a and b may be quantized, or both float32, float64 or int8. c
/// may be NULL if beta is 0.
tw_status tw_matmul(double alpha, const tw_tensor* a, const tw_tensor* b, double beta,
                    const tw_tensor* c, const tw_tensor* out, const tw_matmul_options* options,
                    const tw_launch* launch);

#ifdef __cplusplus
}
#endif
