// Where things are in the bytes of packed weights. Every order starts with the same per-row tables,
// so one buffer can hold any.
#pragma once

#include "tilewright/gemm/packing.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/native/weights.hpp"
#include "tilewright/kernels/panels.hpp"
#include "tilewright/kernels/slab/weight_order.hpp"

namespace tilewright::detail {

/// The order in which packing first tries to put these weights.
WeightOrder fastest_order(const PackedView& w);

inline bool is_slabs(WeightOrder order) {
    return order == WeightOrder::slabs || order == WeightOrder::slabs_fp8;
}

class PackedMap {
public:
    explicit PackedMap(const PackedView& w)
        : w_(w), table_rows_(round_up(w.rows, slab::slab_rows)) {}

    /// The headroom, then for each row its global scale, factor, fp32 scale and highest scale byte.
    int64_t table_bytes() const { return round_up(header_bytes + table_rows_ * 13, 128); }

    int64_t bytes(WeightOrder order) const {
        if (order == WeightOrder::panels) return table_bytes() + panels(nullptr).bytes();
        if (order == WeightOrder::native) return table_bytes() + native_weights(nullptr).bytes();
        const slab::Weights weights = slab_weights(nullptr, order);
        return table_bytes() +
               weights.slabs() * weights.slab_chunks() * weights.order.chunk_bytes();
    }

    /// Room for one layer or expert, in whichever order it ends up.
    int64_t capacity() const {
        const WeightOrder fastest = fastest_order(w_);
        if (fastest == WeightOrder::native) return round_up(bytes(fastest), 128);
        int64_t most = 0;
        for (int order = 0; order <= int(fastest); ++order) {
            most = greater(most, bytes(WeightOrder(order)));
        }
        return round_up(most, 128);
    }

    float* global_scales(void* data) const { return part<float>(data, header_bytes); }

    Panels panels(void* data) const {
        return {w_.format, w_.rows, w_.cols, global_scales(data),
                part<uint32_t>(data, table_bytes())};
    }

    native::Weights native_weights(void* data) const {
        return {w_.format, w_.rows, w_.cols, part<uint8_t>(data, table_bytes())};
    }

    slab::Weights slab_weights(void* data, WeightOrder order) const {
        return {{w_.format, order == WeightOrder::slabs_fp8 ? 8 : 16},
                w_.rows,
                w_.cols,
                part<int32_t>(data, 0),
                part<float>(data, header_bytes + table_rows_ * 4),
                part<float>(data, header_bytes + table_rows_ * 8),
                part<uint8_t>(data, header_bytes + table_rows_ * 12),
                part<uint32_t>(data, table_bytes())};
    }

private:
    static constexpr int64_t header_bytes = 64;

    template <class T>
    static T* part(void* data, int64_t offset) {
        return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + offset);
    }

    PackedView w_;
    int64_t table_rows_;
};

}  // namespace tilewright::detail
