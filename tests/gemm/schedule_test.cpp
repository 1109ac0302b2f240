// Every plan, for any shape and SM count, must cover each step of each tile exactly once.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "families/families.hpp"
#include "families/sm90_cost.hpp"
#include "plan/plan.hpp"
#include "tilewright/kernels/sm100/dequant_tiles.hpp"

namespace tilewright::detail {
namespace {

void check_coverage(const Schedule& s) {
    std::vector<int> visits(std::size_t(s.tiles()) * s.steps);
    std::set<int> slots;
    for (int block = 0; block < s.blocks; ++block) {
        Segments segments(s, block);
        int count = 0;
        for (Segment segment{}; segments.next(s, segment); ++count) {
            ASSERT_LT(segment.begin, segment.end);
            const auto [token_tile, row_tile] = s.position(segment.tile);
            ASSERT_LT(token_tile, s.token_tiles);
            ASSERT_LT(row_tile, s.row_tiles);
            for (int step = segment.begin; step < segment.end; ++step) {
                ++visits[(token_tile * s.row_tiles + row_tile) * s.steps + step];
            }
            if (segment.tile >= s.shared_tiles) continue;
            ASSERT_EQ(s.block_of(segment.tile * s.steps + segment.begin), block);
            ASSERT_EQ(s.block_of(segment.tile * s.steps + segment.end - 1), block);
            ASSERT_TRUE(slots.insert(block + segment.tile).second);
            ASSERT_TRUE(s.cluster == 0 || segment.tile == block / s.cluster);
        }
        ASSERT_TRUE(s.cluster == 0 || count == 1);
    }
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
}

Problem dense(const Family& family, int types, int sm, int64_t m, int64_t n, int64_t k, int sms) {
    const Target target = Target::of_device(sm / 10, sm % 10);
    return {&family, types, sm, target.suffix, sms,  target.chip().shared_bytes_per_block(), 0, m,
            n,       k,     1,  false,         false};
}

Plan on_hopper(int64_t m, int64_t n = 4096) {
    return ranked_plans(dense(sm90::family, 0, 90, m, n, 4096, 132)).front();
}

int ctas(const Plan& plan) { return plan.schedule.blocks * plan.tiling->cluster_size; }

TEST(Planner, PlansCoverTheProblemAndFitTheGpu) {
    const int decoded = dequant::operand_table.count;
    // Each family, its rows of types, and the smallest GPU that runs it.
    const std::tuple<const Family*, int, int> cases[] = {
        {&sm90::family, decoded, 90},
        {&sm100_dequant::family, decoded, 100},
        {&sm80::family, decoded, 89},
        {&sm90_gemm::family, kind_count, 90},
        {&sm80_gemm::family, kind_count, 86},
        {&sm100::family, pair_count, 100},
        {&sm120::family, find_pair(Format::fp8, Format::fp8, {120, Suffix::a}) + 1, 120}};
    std::mt19937 random(1);
    const auto up_to = [&](int bits) { return int64_t(1 + random() % (2u << random() % bits)); };
    for (const auto& [family, types, sm] : cases) {
        int served = 0;
        for (int trial = 0; trial < 150; ++trial) {
            const int64_t m = up_to(11), n = up_to(14), k = 32 * up_to(8);
            const Problem problem = dense(*family, trial % types, sm, m, n, k, int(up_to(8)));
            // A family leaves some rows of types to others.
            bool has_tiles = false;
            for (int shape = 0; shape < family->shapes; ++shape)
                has_tiles |= !family->tilings(problem, shape).empty();
            if (!has_tiles) continue;
            ++served;
            std::set<std::string> names;
            for (const Plan& plan : ranked_plans(problem)) {
                SCOPED_TRACE(config_of(plan));
                check_coverage(plan.schedule);
                ASSERT_LE(plan.tiling->shared_bytes, Target{sm}.chip().shared_bytes_per_block());
                ASSERT_GT(plan.estimated_us, 0);
                ASSERT_TRUE(names.insert(config_of(plan)).second);
            }
        }
        EXPECT_GE(served, 75) << family->name;
    }
}

TEST(Planner, ChoosesTilesThatSuitTheShape) {
    for (const int m : {1, 16, 48, 200, 4096}) EXPECT_GE(ctas(on_hopper(m)), 96) << m;
    EXPECT_LE(on_hopper(1).tiling->tokens, 16);
    EXPECT_EQ(on_hopper(200).tiling->tokens % 104, 0);
    EXPECT_GE(on_hopper(4096).tiling->tokens, 176);
    // An H200 takes about 4.5 and 175 µs.
    EXPECT_NEAR(on_hopper(1).estimated_us, 4.5, 1.5);
    EXPECT_NEAR(on_hopper(4096).estimated_us, 175, 35);
}

// On an H200, each of these is 5% or more faster than the best plan without its tile.
TEST(Planner, KeepsTheTilesThatFewShapesNeed) {
    const auto tile = [](DType x, int64_t m, int64_t n, int64_t k, int experts = 0) {
        const int types = dequant::find_types({Format::nvfp4}, x);
        Problem problem = dense(sm90::family, types, 90, m, n, k, 132);
        problem.experts = experts;
        return sm90::tile_of(ranked_plans(problem).front());
    };
    EXPECT_TRUE(tile(DType::f16, 1, 28672, 4096).long_stages);
    EXPECT_EQ(tile(DType::e4m3, 64, 57344, 8192).slabs, 3);
    const sm90::Tile of_experts = tile(DType::bf16, 2048, 1536, 2048, 128);
    EXPECT_TRUE(of_experts.tokens == 32 && of_experts.long_stages);
}

TEST(Planner, EveryFamilySplitsASmallResultOfALongK) {
    for (const auto& [family, sm] : {std::pair{&sm90::family, 90},
                                     {&sm80::family, 80},
                                     {&sm90_gemm::family, 90},
                                     {&sm80_gemm::family, 80},
                                     {&sm100::family, 100},
                                     {&sm120::family, 120}}) {
        const Plan plan = ranked_plans(dense(*family, 0, sm, 16, 4096, 14336, 132)).front();
        EXPECT_GE(ctas(plan), 120) << family->name;
    }
}

// Narrow tiles would ask more of a whole RTX 5090's L2 than it gives.
TEST(Planner, ManyTokensGetWideTilesOnBlackwell) {
    for (const int64_t n : {4096, 6144, 28672}) {
        for (const int64_t k : {4096, 14336}) {
            const auto tokens = [&](const Family& family, int types, int sm, int sms) {
                return ranked_plans(dense(family, types, sm, 4096, n, k, sms))
                    .front()
                    .tiling->tokens;
            };
            EXPECT_EQ(tokens(sm120::family, 0, 120, 170), 128);
            EXPECT_EQ(tokens(sm100_dequant::family,
                             dequant::find_types({Format::nvfp4, 16, true}, DType::bf16), 100, 148),
                      256);
        }
    }
}

TEST(Planner, LaterGpusCountAsTheirFamily) {
    EXPECT_EQ(gpu::known_kin({107, Suffix::a}), (Target{103, Suffix::f}));
    EXPECT_EQ(gpu::known_kin({125}), Target{121});
    EXPECT_EQ(gpu::known_kin({100, Suffix::a}), (Target{100, Suffix::a}));
    EXPECT_EQ(gpu::known_kin({130, Suffix::a}), Target{});
}

TEST(Planner, TimeHasNoCliffAsMGrows) {
    for (const int64_t n : {576, 4096, 50257}) {
        double before = 1e9;
        for (int64_t m = 1; m < 3000; m += 1 + m / 16) {
            const double us = on_hopper(m, n).estimated_us;
            EXPECT_LT(us, 1.5 * before) << m << " x " << n;
            before = us;
        }
    }
}

}  // namespace
}  // namespace tilewright::detail
