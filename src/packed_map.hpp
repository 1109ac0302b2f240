// Where things are in the bytes of packed weights. Both orders start with the same per-row tables,
// so a Hopper buffer can hold either.
#pragma once

#include "tilewright/gemm/operations.hpp"
#include "tilewright/kernels/panels.hpp"
#include "tilewright/kernels/sm90/weight_order.hpp"

namespace tilewright::detail {

class PackedMap {
public:
    PackedMap(Format format, int64_t rows, int64_t cols)
        : format_(format), rows_(rows), cols_(cols), table_rows_(round_up(rows, sm90::slab_rows)) {}
    explicit PackedMap(const PackedView& w) : PackedMap(w.format, w.rows, w.cols) {}

    /// The headroom, then for each row its global scale, factor and highest scale byte.
    int64_t table_bytes() const { return round_up(header_bytes + table_rows_ * 9, 128); }

    int64_t bytes(WeightOrder order) const {
        if (order == WeightOrder::sm90) {
            return table_bytes() + ceil_div(rows_, sm90::slab_rows) *
                                       ceil_div(cols_, sm90::chunk_depth) *
                                       sm90::chunk_bytes(format_);
        }
        return table_bytes() + Panels{format_, rows_, cols_, nullptr, nullptr}.bytes();
    }

    float* global_scales(void* data) const { return part<float>(data, header_bytes); }

    Panels panels(void* data) const {
        return {format_, rows_, cols_, global_scales(data), part<uint32_t>(data, table_bytes())};
    }

    sm90::Weights sm90_weights(void* data) const {
        return {format_,
                rows_,
                cols_,
                part<int32_t>(data, 0),
                part<float>(data, header_bytes + table_rows_ * 4),
                part<uint8_t>(data, header_bytes + table_rows_ * 8),
                part<uint8_t>(data, table_bytes())};
    }

private:
    static constexpr int64_t header_bytes = 64;

    template <class T>
    static T* part(void* data, int64_t offset) {
        return reinterpret_cast<T*>(static_cast<char*>(data) + offset);
    }

    Format format_;
    int64_t rows_, cols_, table_rows_;
};

}  // namespace tilewright::detail
