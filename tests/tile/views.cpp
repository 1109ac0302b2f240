// Compile-time evaluation, views, partitions and scale conversion, against plain index arithmetic.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "tilewright/tile.hpp"

using namespace tilewright;

static_assert(composition("20:2"_layout, "(5,4):(4,1)"_layout) == "(5,4):(8,2)"_layout);
static_assert(complement("(2,2):(1,6)"_layout, 24) == "(3,2):(2,12)"_layout);
static_assert(left_inverse(row_major({4, 8})) == "(8,4):(4,1)"_layout);
static_assert(logical_divide("(8,6)"_layout, "<_,2>"_tiler) == "(8,(2,3)):(1,(8,16))"_layout);
static_assert(slice(row_major({4, 8}), {2, Tuple::all()}).offset == 16);

TEST(At, AgreesWithTheDefinition) {
    constexpr Layout layout = "((3,2),(4,5)):((40,1),(2,8))"_layout;
    for (int i = 0; i < 120; ++i) {
        const int expected = i % 3 * 40 + i / 3 % 2 + i / 6 % 4 * 2 + i / 24 * 8;
        EXPECT_EQ(at<layout>(i), expected);
        EXPECT_EQ(at<layout>(i % 6, i / 6), expected);
    }
    EXPECT_EQ(at<"(4,4):(1,4294967296)"_layout>(1, 3), 3 * (int64_t(1) << 32) + 1);
}

TEST(TileView, TilesCoverARaggedMatrixOnce) {
    constexpr int rows = 21, columns = 13, stride = 16;
    constexpr Partition partition = make_partition(row_major({4, 2}), row_major({1, 2}), 8, 8);
    std::vector<int> memory(rows * stride);
    const TileView<int> view{memory.data(), {rows, columns}, {stride, 1}};
    for (int i = 0; i < 4 * 3 * partition.threads(); ++i) {
        const auto tile = view.tile<8, 8>(i % 4, i / 4 % 3);
        int values[2][4];
        load_tile<partition>(tile, i / 12, values);
        for (int v = 0; v < 8; ++v) ++values[v / 4][v % 4];
        store_tile<partition>(tile, i / 12, values);
    }
    for (int i = 0; i < rows * stride; ++i) EXPECT_EQ(memory[i], i % stride < columns) << i;
    EXPECT_EQ(partition(3, 1), (RowColumn{1, 3}));
}

TEST(TileView, ConvertsBetweenFloatTypes) {
    constexpr Partition one_thread = make_partition(row_major({1, 1}), row_major({1, 4}), 1, 4);
    const float values[4] = {3.5f, -1.0f, 1.00390625f, 1.01171875f};  // the last two are ties
    BFloat16 stored[4];
    const TileView<BFloat16> view{stored, {1, 4}, {4, 1}};
    store_tile<one_thread>(view, 0, values);
    const uint16_t codes[4] = {0x4060, 0xBF80, 0x3F80, 0x3F82};
    for (int i = 0; i < 4; ++i) EXPECT_EQ(stored[i].code, codes[i]);

    Float16 halves[4];
    load_tile<one_thread>(view, 0, halves);
    EXPECT_EQ(halves[0].code, 0x4300);
    EXPECT_EQ(halves[3], 1.015625f);
    EXPECT_EQ(Float8E4M3(1000).code, 0x7E);
}

TEST(TileView, TilesOfTilesAndBatches) {
    std::vector<int> memory(10 * 7 * 3);
    std::iota(memory.begin(), memory.end(), 0);
    const TileView<int, Strided, Strided, Strided> view{memory.data(), {10, 7, 3}, {7, 1, 70}};
    const auto corner = view.tile<8, 4, 2>(1, 1, 1).matrix(0).tile<2, 2>(0, 1);
    EXPECT_EQ(corner(1, 0), 2 * 70 + 9 * 7 + 6);
    EXPECT_TRUE(corner.contains(1, 0));
    EXPECT_FALSE(corner.contains(1, 1) || corner.contains(2, 0) || corner.contains(-1, 0));
    EXPECT_FALSE((view.tile<8, 4, 2>(0, 0, 1).matrix(1).contains(0, 0)));
}

TEST(Scales, ConvertToAndFrom128x4) {
    constexpr int rows = 130, columns = 6;
    std::vector<uint8_t> plain(rows * columns), back(plain.size());
    for (size_t i = 0; i < plain.size(); ++i) plain[i] = 1 + i % 251;
    std::vector<uint8_t> blocked(scale_128x4_bytes(rows, columns), 0xFF), expected(256 * 8);
    for (int r = 0; r < rows; ++r) {
        for (int s = 0; s < columns; ++s) {
            expected[512 * (r / 128 * 2 + s / 4) + 16 * (r % 32) + 4 * (r % 128 / 32) + s % 4] =
                plain[r * columns + s];
        }
    }
    to_128x4({plain.data(), {rows, columns}, {columns, 1}}, blocked.data());
    EXPECT_EQ(blocked, expected);
    from_128x4(blocked.data(), {back.data(), {rows, columns}, {columns, 1}});
    EXPECT_EQ(back, plain);

    // A tile need not start at a block of the nested layout.
    const auto tile = scale_128x4_view(blocked.data(), rows, columns).tile<48, 3>(2, 1);
    EXPECT_EQ(tile(33, 2), plain[129 * columns + 5]);
    EXPECT_FALSE(tile.contains(34, 2));
}

TEST(TiledCopy, LanesPointAtTheRowsThatLdmatrixNeeds) {
    constexpr TiledMma mma{"sm80_m16n8k16_f32_f16_f16"_mma, "(2,2,1)"_layout};
    const TiledCopy copy{"ldmatrix_x4"_copy, BlockMma<mma, 64, 16, 16>::a, 16};
    const Partition addressed = copy.addressed();
    ASSERT_EQ(copy.instructions(), 2);
    for (int thread = 0; thread < 128; ++thread) {
        const int lane = thread % 32, warp_row = thread / 32 % 2 * 16;
        EXPECT_EQ(addressed(thread, {3, 1}),
                  (RowColumn{32 + warp_row + lane % 16, lane / 16 * 8 + 3}));
    }
    EXPECT_THROW((TiledCopy{"ldmatrix_x4_trans"_copy, copy.held, 32}.addressed()), Error);
}
