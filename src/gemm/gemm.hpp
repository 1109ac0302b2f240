// The one description of a product, which `linear`, `matmul` and `moe` fill in.
#pragma once

#include "device/gpu.hpp"
#include "tilewright/gemm/linear.hpp"

namespace tilewright::detail {

/// A side of the product that is not packed. A plain matrix is bf16 or fp16. Other types,
/// which are f32, f64 and s8, pass as bf16.
struct Operand : ConstQuantizedView {
    int64_t batch_stride = 0;           ///< in elements; 0 if the batch shares it
    bool has_128x4_scales = false;      ///< and not scales in rows
    const float* run_scales = nullptr;  ///< of w in Tf32Terms

    int64_t batch_bytes() const { return batch_stride * (info(codes.type).bits / 8); }
    ConstQuantizedView of_batch(int64_t batch) const { return moved(*this, batch * batch_stride); }
    DType element() const { return is_plain() ? codes.type : info(format).element; }
    /// Whether it is plain, and of a type that no format has.
    bool is_formatless() const { return is_plain() && info(codes.type).bits != 16; }
    bool is_plain() const { return info(format).scaling == Scaling::none; }
    bool has_tile_scales() const { return info(format).scaling == Scaling::tile; }
};

inline Operand plain_operand(const ConstMatrixView& matrix) {
    return {{matrix.type == DType::f16 ? Format::fp16 : Format::bf16, matrix}};
}

/// epilogue(x w^T), for x [M, K] and w [N, K].
struct Gemm {
    Operand x;
    Operand w;                              ///< unless it is `packed`
    std::optional<PackedView> packed = {};  ///< also says what x is quantized to
    int64_t batches = 1;
    Experts experts = {};
    Epilogue epilogue = {};

    // As in LinearOptions.
    ConstMatrixView input_scale = {};
    bool fast_accumulation = false, batch_invariant = false;
    std::string_view config = {};
    RmsNorm norm = {};  ///< once x is `normalized`, only if x_in_fp8 is to apply it

    bool tf32 = false;      ///< as in MatmulOptions
    bool promotes = false;  ///< asks for sums in fp32 after each run of K, whatever the formats
    const CustomEpilogue* custom = nullptr;
    gpu::Facts gpu = {};

    int64_t m() const { return x.rows(); }
    int64_t n() const { return packed ? packed->rows : w.rows(); }
    int64_t k() const { return x.cols(); }
    bool is_empty() const { return batches == 0 || m() == 0 || n() == 0; }
    Device device() const { return x.codes.device; }
};

}  // namespace tilewright::detail
