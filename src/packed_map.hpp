// Where things are in the bytes of packed weights. Every order starts with the same per-row tables.
#pragma once

#include "tilewright/gemm/packing.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/native/weights.hpp"
#include "tilewright/kernels/panels.hpp"
#include "tilewright/kernels/slab/weight_order.hpp"

namespace tilewright::detail {

/// Their order on their device. It never depends on their values.
WeightOrder order_of(const PackedView& w);

/// That the view makes sense, and was packed for its device.
void check_packed(const PackedView& w);

inline bool is_slabs(WeightOrder order) {
    return order == WeightOrder::slabs || order == WeightOrder::slabs_fp8;
}

class PackedMap {
public:
    static constexpr int alignment = 128;

    explicit PackedMap(const PackedView& w)
        : w_(w), table_rows_(round_up(w.rows, slab::slab_rows)) {}

    /// The header, then for each row its global scale, and the four tables of slab::Weights.
    int64_t table_bytes() const { return round_up(header_bytes + table_rows_ * 15, alignment); }

    /// Of one layer or expert.
    int64_t bytes() const {
        const slab::Weights slabs = slab_weights(nullptr);
        const int64_t rest = w_.order == WeightOrder::panels ? panels(nullptr).bytes()
                             : w_.order == WeightOrder::native
                                 ? native_weights(nullptr).bytes()
                                 : slabs.slabs() * slabs.slab_chunks() * slabs.order.chunk_bytes();
        return round_up(table_bytes() + rest, alignment);
    }

    float* global_scales(void* data) const { return part<float>(data, header_bytes); }

    Panels panels(void* data) const {
        return {w_.format, w_.rows, w_.cols, global_scales(data),
                part<uint32_t>(data, table_bytes())};
    }

    native::Weights native_weights(void* data) const {
        return {w_.format, w_.rows, w_.cols, part<uint8_t>(data, table_bytes())};
    }

    slab::Weights slab_weights(void* data) const {
        return {{w_.format, w_.order == WeightOrder::slabs_fp8 ? 8 : 16},
                w_.rows,
                w_.cols,
                part<slab::Header>(data, 0),
                part<float>(data, header_bytes + table_rows_ * 4),
                part<float>(data, header_bytes + table_rows_ * 8),
                part<int16_t>(data, header_bytes + table_rows_ * 12),
                part<uint8_t>(data, header_bytes + table_rows_ * 14),
                part<uint32_t>(data, table_bytes())};
    }

private:
    static constexpr int64_t header_bytes = 64;
    static_assert(sizeof(slab::Header) <= header_bytes);

    template <class T>
    static T* part(void* data, int64_t offset) {
        return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + offset);
    }

    PackedView w_;
    int64_t table_rows_;
};

}  // namespace tilewright::detail
