// Descriptors and atom ids, against the values and formulas of the PTX manual.
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "tilewright/atom/mma_catalog.hpp"
#include "tilewright/tile.hpp"

using namespace tilewright;
using namespace tilewright::detail;

static_assert(instruction_descriptor("sm100_f16_1cta_m128n256k16_bf16"_mma) == 0x08400490);
static_assert(instruction_descriptor("sm100_mxf8f6f4_1cta_m128n128k32_e4m3"_mma) == 0x08A00000);
static_assert(instruction_descriptor("sm100_mxf4_1cta_m128n128k64_e2m1"_mma) == 0x08A00480);
static_assert(instruction_descriptor("sm100_mxf4nvf4_1cta_m128n256k64_e2m1"_mma) == 0x08400480);
static_assert(instruction_descriptor("sm100_mxf4nvf4_2cta_m256n256k64_e2m1"_mma) == 0x10400480);

TEST(MatrixDescriptor, Swizzled128ByteRows) {
    constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 128, 3});
    EXPECT_EQ(matrix_descriptor<tile>(0x400), 0x4000004000000040);
    EXPECT_EQ((matrix_descriptor<tile, MmaInstruction::tcgen05>(0x400)), 0x4000404000000040);
    const uint64_t first = matrix_descriptor<tile>(0);
    EXPECT_EQ(advance_descriptor<tile>(first, 0, 16, 0) - first, 2);
    EXPECT_EQ(advance_descriptor<tile>(first, 8, 64, 2) - first, (1024 + 8192 + 2 * 16384) / 16);
}

TEST(MatrixDescriptor, RefusesWhatItWouldRound) {
    constexpr SharedLayout k = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 64});
    constexpr SharedLayout mn = shared_tile(SwizzleMode::bytes128, Major::mn, 8, {128, 64});
    EXPECT_THROW(advance_descriptor<k>(0, 0, 4), Error);
    EXPECT_THROW(advance_descriptor<k>(0, 0, 8), Error);
    EXPECT_THROW(advance_descriptor<k>(0, 4, 0), Error);
    EXPECT_THROW(advance_descriptor<mn>(0, 8, 0), Error);
    for (const uint32_t address : {1028, 1040, 1152, 1536}) {
        EXPECT_THROW(matrix_descriptor<k>(address), Error) << address;
    }
    EXPECT_EQ(matrix_descriptor<k>(1024 + 64),
              advance_descriptor<k>(matrix_descriptor<k>(1024), 0, 32));
}

TEST(MatrixDescriptor, KeepsItsMajorAsAnInteger) {
    constexpr SharedLayout k = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 64});
    constexpr SharedLayout mn = shared_tile(SwizzleMode::bytes128, Major::mn, 16, {64, 16});
    constexpr MmaAtom plain = "sm90_wgmma_ss_m64n32k16_bf16"_mma;
    constexpr MmaAtom turned = "sm90_wgmma_ss_m64n32k16_bf16_bmn"_mma;
    const uint64_t of_k = matrix_descriptor<k>(0x400), of_mn = matrix_descriptor<mn>(0x400);
    EXPECT_THROW(detail::b_descriptor<plain>(of_mn), Error);
    EXPECT_THROW(detail::b_descriptor<turned>(of_k), Error);
    EXPECT_EQ(detail::b_descriptor<turned>(of_mn), 0x4000004000000040);

    // 32 rows from row 32 end with the swizzled row. From row 40 they would wrap around in it.
    EXPECT_EQ(detail::b_descriptor<turned>(advance_descriptor<mn>(of_mn, 32, 0)),
              0x4000004000000044);
    EXPECT_THROW(detail::b_descriptor<turned>(advance_descriptor<mn>(of_mn, 40, 0)), Error);
}

/// The byte that the hardware reads for (row, k) of 16-bit elements, before the swizzle.
int64_t described_byte(uint64_t descriptor, Major major, int row, int k) {
    const int64_t leading = (descriptor >> 16 & 0x3FFF) * 16,
                  stride = (descriptor >> 32 & 0x3FFF) * 16;
    const int width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16;
    if (major == Major::k) {
        const int64_t along = width > 16 ? 2 * k : k / 8 * leading + k % 8 * 2;
        return row / 8 * stride + row % 8 * width + along;
    }
    if (width == 16) return row / 8 * stride + row % 8 * 2 + k / 8 * leading + k % 8 * 16;
    return 2 * row / width * leading + 2 * row % width + k / 8 * stride + k % 8 * width;
}

TEST(MatrixDescriptor, DescribesEveryCanonicalTile) {
    for (int variant = 0; variant < 16; ++variant) {
        const auto major = Major(variant / 4 % 2);
        const SharedLayout tile = shared_tile(SwizzleMode(16 << variant % 4), major, 16, {128, 128},
                                              {variant / 8, 1 - variant / 8});
        const uint64_t descriptor = detail::descriptor_fields(tile, false);
        for (int i = 0; i < 128 * 16; ++i) {
            ASSERT_EQ(described_byte(descriptor, major, i % 128, i / 128), 2 * tile.layout(i));
        }
    }
}

TEST(TensorMemory, AccumulatorCells) {
    EXPECT_EQ(accumulator_addresses("sm100_f16_1cta_m128n64k16_f16"_mma)(77, 9), 77 << 16 | 9);
    EXPECT_EQ(accumulator_addresses("sm100_f16_1cta_m64n64k16_f16"_mma)(37, 9), 69 << 16 | 9);
    EXPECT_EQ(accumulator_addresses("sm100_f16_2cta_m128n64k16_f16"_mma)(37, 41), 101 << 16 | 9);
}

TEST(MmaAtom, EveryIdIsDistinctAndReadsBack) {
    std::set<std::string> ids;
    for (int family = 0; family < mma_family_count; ++family) {
        detail::for_each_atom(MmaFamily(family), [&](const MmaAtom& atom) {
            ASSERT_TRUE(ids.insert(id(atom).c_str()).second) << id(atom).c_str();
            ASSERT_TRUE(mma_atom(id(atom).c_str()) == atom) << id(atom).c_str();
            ASSERT_TRUE(detail::is_permutation(atom.c_layout())) << id(atom).c_str();
        });
    }
    EXPECT_TRUE(ids.contains("sm100_i8_2cta_m256n96k32_s8_u8"));
}

TEST(MmaAtom, OldToolkitsGetTheOldSpelling) {
    EXPECT_STREQ("sm100_mxf4nvf4_1cta_m128n128k64_e2m1"_mma.ptx(1208).c_str(),
                 "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.scale_vec::4X");
}
