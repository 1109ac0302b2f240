// A torch tensor as a kernel's parameter, and its tiles.
#pragma once

#include "tilewright/atom/fragment.cuh"
#include "tilewright/dsl/numbers.cuh"

namespace tilewright::dsl {

/// A matrix as seen from a tile's corner, which may lie outside it.
template <class T>
struct Window {
    T* data;
    int64_t strides[2];
    int extents[2], corner[2];

    TILEWRIGHT_DEVICE bool contains(uint32_t row, uint32_t column) const {
        return corner[0] + row < uint32_t(extents[0]) && corner[1] + column < uint32_t(extents[1]);
    }
    TILEWRIGHT_DEVICE T& operator()(int row, int column) const {
        return data[(corner[0] + row) * strides[0] + (corner[1] + column) * strides[1]];
    }
};

template <class T, int rank>
struct Tensor {
    T* data;
    int64_t strides[rank ? rank : 1];  ///< in elements
    int shape[rank ? rank : 1];

    template <class... Index>
    TILEWRIGHT_DEVICE T& operator()(Index... index) const {
        T* element = data;
        [[maybe_unused]] int mode = 0;
        ((element += position(index, shape[mode]) * strides[mode], ++mode), ...);
        return *element;
    }

    /// The last two dimensions, from this element on. As for TMA, no index is out of range.
    template <class... Index>
    TILEWRIGHT_DEVICE Window<T> at(Index... index) const {
        constexpr int row = rank - 2, column = rank - 1;
        const int corner[] = {index...};
        Window<T> window{data,
                         {strides[row], strides[column]},
                         {shape[row], shape[column]},
                         {corner[row], corner[column]}};
#pragma unroll
        for (int mode = 0; mode < row; ++mode) {
            const bool inside = uint32_t(corner[mode]) < uint32_t(shape[mode]);
            window.data += inside ? corner[mode] * strides[mode] : 0;
            if (!inside) window.extents[0] = 0;
        }
        return window;
    }

    /// A vector as one row, or as one column.
    TILEWRIGHT_DEVICE Window<T> row_at(int first) const {
        return {data, {0, strides[0]}, {1, shape[0]}, {0, first}};
    }
    TILEWRIGHT_DEVICE Window<T> column_at(int first) const {
        return {data, {strides[0], 0}, {shape[0], 1}, {first, 0}};
    }
};

template <class F, class T>
TILEWRIGHT_DEVICE F load_window(const Window<T>& from, int thread, typename F::Value outside) {
    F fragment = {};
#pragma unroll
    for (int i = 0; i < F::count; ++i) {
        const auto [row, column] = row_column_at<F::partition>(thread, i);
        fragment.set(i, from.contains(row, column) ? from(row, column) : outside);
    }
    return fragment;
}

}  // namespace tilewright::dsl
