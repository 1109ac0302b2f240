// The mixture-of-experts layer from C++, on small integers, whose results are exact.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

constexpr int width = 36, inner = 8, outer = 20;

/// From -1 to 1.
int small(int a, int b, int c) { return (a * 7 + b * b + c * 5 + a * b / 3) % 3 - 1; }

class Moe : public testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        device = GetParam() ? default_device() : Device::cpu();
        if (GetParam() && !device.is_gpu()) GTEST_SKIP() << "needs a GPU";
    }

    template <class ValueOf>
    Matrix matrix(int rows, int cols, DType type, ValueOf value_of) const {
        std::vector<float> values(std::size_t(rows) * cols);
        for (int i = 0; i < rows * cols; ++i) values[i] = value_of(i / cols, i % cols);
        return convert({values.data(), DType::f32, rows, cols}, type, device);
    }

    /// `convert` moves f32 words unchanged.
    Matrix words(std::vector<int32_t> values) const {
        return convert({values.data(), DType::f32, 1, int64_t(values.size())}, DType::f32, device);
    }

    Packed stack(int experts, int rows, int cols) const {
        std::vector<Matrix> parts;
        std::vector<ConstQuantizedView> views;
        for (int e = 0; e < experts; ++e) {
            const auto weight = [&](int row, int col) { return small(row, col, e); };
            views.push_back(
                {Format::bf16, parts.emplace_back(matrix(rows, cols, DType::bf16, weight))});
        }
        return pack(views);
    }

    /// Without an activation, it makes no difference which side the weights are on.
    void expect_exact(int tokens, int top_k, int experts, bool weights_on_input = false) const {
        const auto id_of = [&](int t, int j) { return (t * t + 5 * j) % (experts + 3) - 1; };
        const auto input = [](int t, int col) { return col < 30 ? small(t, col, 1) : 0; };
        std::vector<int32_t> choices;
        std::vector<float> expected(std::size_t(tokens) * outer);
        for (int slot = 0; slot < tokens * top_k; ++slot) {
            const int t = slot / top_k, j = slot % top_k, e = choices.emplace_back(id_of(t, j));
            for (int i = 0; e >= 0 && e < experts && i < inner; ++i) {
                int hidden = 0;
                for (int col = 0; col < width; ++col) hidden += input(t, col) * small(i, col, e);
                for (int n = 0; n < outer; ++n)
                    expected[t * outer + n] += float((j + 1) * hidden * small(n, i, e));
            }
        }

        const Packed up = stack(experts, inner, width), down = stack(experts, outer, inner);
        const Matrix x = matrix(tokens, width, DType::bf16, input), ids = words(choices);
        const Matrix weights = matrix(tokens, top_k, DType::f32, [](int, int j) { return j + 1; });
        const MoeRouting routing{{ids.view().data, DType::s32, tokens, top_k, device}, weights};
        MoeOptions options{.activation = Activation::none, .weights_on_input = weights_on_input};
        const Matrix rounded = moe(x, {up, down}, routing, options);

        const std::size_t bytes = moe_workspace_bytes(x, {up, down}, routing, options);
        const Matrix junk = words(std::vector<int32_t>(bytes / 4 + 1, 0x7F7F7FFF));
        const Matrix y(DType::f32, tokens, outer, device);
        options.workspace = {static_cast<std::byte*>(junk.view().data), bytes - 1};
        EXPECT_THROW(moe_into(x, {up, down}, routing, y.view(), options), Error);
        options.workspace = {options.workspace.data(), bytes};
        moe_into(x, {up, down}, routing, y.view(), options);

        EXPECT_EQ(values_of(y), expected);
        EXPECT_EQ(values_of(rounded), values_of(convert(y, DType::bf16, device)));
    }

    void expect_masked(std::vector<int32_t> counts, int capacity, int depth, DType type) const {
        const int experts = int(counts.size()), rows = experts * capacity;
        const auto is_used = [&](int row) { return row % capacity < counts[row / capacity]; };
        std::vector<float> expected(std::size_t(rows) * outer);
        for (int i = 0; i < rows * outer; ++i) {
            for (int col = 0; is_used(i / outer) && col < depth; ++col)
                expected[i] +=
                    float(small(i / outer, col, 1) * small(i % outer, col, i / outer / capacity));
        }

        const Packed w = stack(experts, outer, depth);
        const Matrix x = matrix(rows, depth, DType::bf16, [&](int row, int col) {
            return is_used(row) ? float(small(row, col, 1)) : NAN;
        });
        const Matrix y = matrix(rows, outer, type, [](int, int) { return NAN; }),
                     held = words(counts);
        const ConstMatrixView given{held.view().data, DType::s32, 1, experts, device};
        const std::size_t bytes = masked_workspace_bytes(x, w, given, y.view());
        const Matrix junk = words(std::vector<int32_t>(bytes / 4, 0x7F7F7FFF));
        const LinearOptions options{
            .workspace = {static_cast<std::byte*>(junk.view().data), bytes}};
        EXPECT_THROW(masked_linear_into(x, w, given, y.view()), Error);
        MatrixView fewer_x = x.view(), fewer_y = y.view();
        fewer_x.rows = fewer_y.rows = rows - 1;
        EXPECT_THROW(masked_linear_into(fewer_x, w, given, fewer_y, options), Error);
        masked_linear_into(x, w, given, y.view(), options);
        EXPECT_EQ(values_of(y), expected);
    }

    static std::vector<float> values_of(const ConstMatrixView& matrix) {
        const Matrix host = convert(matrix, DType::f32, Device::cpu());
        const auto* first = static_cast<const float*>(host.view().data);
        return {first, first + matrix.rows * matrix.cols};
    }

    Device device;
};

TEST_P(Moe, OneToken) { expect_exact(1, 5, 3); }
TEST_P(Moe, MoreExpertsThanLanes) { expect_exact(7, 3, 34); }
TEST_P(Moe, SeveralSlotsForEachBlock) { expect_exact(110, 6, 2); }
TEST_P(Moe, WeightsOnTheInput) { expect_exact(9, 4, 3, true); }
TEST_P(Moe, MaskedRowsInWholePieces) { expect_masked({3, 0, 9, -2, 1}, 5, 40, DType::f32); }
TEST_P(Moe, MaskedRaggedRows) { expect_masked({0, 2}, 3, 131, DType::bf16); }

INSTANTIATE_TEST_SUITE_P(On, Moe, testing::Bool(),
                         [](const auto& test) { return test.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace tilewright
