// Where things are in the bytes of packed weights. Every order starts with the same per-row tables.
#pragma once

#include "device/queue.hpp"
#include "tilewright/gemm/packing.hpp"
#include "tilewright/kernels/dequant/operand_types.hpp"
#include "tilewright/kernels/operands/row_major.hpp"
#include "tilewright/kernels/reference/panels.hpp"
#include "tilewright/kernels/scheduler/params.hpp"
#include "tilewright/kernels/sm80/dequant_tiles.hpp"

namespace tilewright::detail {

inline bool is_fp8(std::optional<Format> format) {
    return format && has_float_scales(*format) && info(*format).element == DType::e4m3;
}

inline bool is_sparse(const PackedView& w) { return w.sparsity != Sparsity::none; }

/// Their row in `format_pairs`, or -1. Beside 16-bit weights, x is brought to their type.
inline int find_pair(const PackedView& w, Target code) {
    if (is_sparse(w)) return -1;
    if (info(w.format).scaling == Scaling::none) return find_pair(w.format, w.format, code);
    return w.activations ? find_pair(*w.activations, w.format, code, true) : -1;
}

/// For a GPU that runs that target's code, or with none the CPU. It never depends on their values.
inline WeightOrder order_of(const PackedView& w, Target code) {
    if (!code.has(Feature::mma_bf16_m16n8k16) || w.rows == 0 || w.cols == 0)
        return WeightOrder::panels;
    if (find_pair(w, code) >= 0 || is_int8_pair(w.activations, w.format, w.cols))
        return WeightOrder::rows;
    const bool at_fp8_rate = code.has(Feature::mma_e4m3_m16n8k32) && is_fp8(w.activations) &&
                             dequant::find_types({w.format}, DType::e4m3) >= 0;
    if (at_fp8_rate && (!is_sparse(w) || code.has(Feature::wgmma) || sm80::has_sparse_fp8(code)))
        return WeightOrder::slabs_fp8;
    const bool converts = code.has(Feature::cvt_e2m1x2) && dequant::can_convert(w.format);
    return converts ? WeightOrder::slabs_converted : WeightOrder::slabs;
}

/// A table with a number for each row of each expert.
inline Factors row_factors(const float* data, const Experts& experts) {
    return {data, 1, experts.bytes / int64_t(sizeof(float))};
}

inline bool is_slabs(WeightOrder order) {
    return order != WeightOrder::panels && order != WeightOrder::rows;
}

class PackedMap {
public:
    static constexpr int alignment = 128;

    explicit PackedMap(const PackedView& w)
        : w_(w), table_rows_(round_up(w.rows, dequant::slab_rows)) {}

    /// The header, then for each row its global scale, and the four tables of dequant::Weights.
    int64_t table_bytes() const { return round_up(header_bytes + table_rows_ * 15, alignment); }

    /// Of one layer or expert.
    int64_t bytes() const {
        const dequant::Weights slabs = slab_weights(nullptr);
        const int64_t rest = w_.order == WeightOrder::panels ? panels(nullptr).bytes()
                             : w_.order == WeightOrder::rows
                                 ? row_major(nullptr).bytes()
                                 : slabs.slabs() * slabs.slab_chunks() * slabs.order.chunk_bytes();
        return round_up(table_bytes() + rest, alignment);
    }

    float* global_scales(void* data) const { return part<float>(data, header_bytes); }

    Panels panels(void* data) const {
        return {w_.format, w_.rows, w_.cols, global_scales(data),
                part<uint32_t>(data, table_bytes())};
    }

    RowMajorWeights row_major(void* data) const {
        return {w_.format, w_.rows, w_.cols, part<uint8_t>(data, table_bytes())};
    }

    dequant::Weights slab_weights(void* data) const {
        return {{w_.format, w_.order == WeightOrder::slabs_fp8 ? 8 : 16,
                 w_.order == WeightOrder::slabs_converted, is_sparse(w_)},
                w_.rows,
                w_.cols,
                part<dequant::Header>(data, 0),
                part<float>(data, header_bytes + table_rows_ * 4),
                part<float>(data, header_bytes + table_rows_ * 8),
                part<int16_t>(data, header_bytes + table_rows_ * 12),
                part<uint8_t>(data, header_bytes + table_rows_ * 14),
                part<uint32_t>(data, table_bytes())};
    }

private:
    static constexpr int64_t header_bytes = 64;
    static_assert(sizeof(dequant::Header) <= header_bytes);

    template <class T>
    static T* part(void* data, int64_t offset) {
        return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + offset);
    }

    PackedView w_;
    int64_t table_rows_;
};

inline const dequant::Header* header_of(const PackedView& w) {
    return PackedMap(w).slab_weights(w.data).header;
}

/// For `explain`, which waits for it. Imagined weights are usual ones.
inline dequant::Header read_header(const PackedView& w) {
    return w.data ? Queue{w.device, nullptr}.read(*header_of(w)) : dequant::Header{};
}

}  // namespace tilewright::detail
