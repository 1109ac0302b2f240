// Every plan, for any shape and SM count, must cover each step of each tile exactly once.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "sm90/plan.hpp"

namespace tilewright::detail::sm90 {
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
            ASSERT_EQ(s.sharer_of(segment.tile * s.steps + segment.begin), block);
            ASSERT_EQ(s.sharer_of(segment.tile * s.steps + segment.end - 1), block);
            ASSERT_TRUE(slots.insert(block + segment.tile).second);
            ASSERT_TRUE(s.cluster == 0 || segment.tile == block / s.cluster);
        }
        ASSERT_TRUE(s.cluster == 0 || count == 1);
    }
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
}

TEST(Planner, PlansCoverTheProblemAndFitTheGpu) {
    std::mt19937 random(1);
    const auto up_to = [&](int bits) { return int64_t(1 + random() % (2u << random() % bits)); };
    for (int trial = 0; trial < 300; ++trial) {
        const Problem problem{up_to(11), up_to(14), 32 * up_to(8), trial % pairing_count,
                              int(up_to(8))};
        for (const Plan& plan : ranked_plans(problem)) {
            SCOPED_TRACE(plan.summary());
            check_coverage(plan.schedule);
            ASSERT_LE(plan.shared.bytes, 232448);
            ASSERT_GT(plan.estimated_us, 0);
            ASSERT_EQ(choose_plan(problem, plan.config.name()).summary(), plan.summary());
        }
    }
}

TEST(Planner, ChoosesTilesThatSuitTheShape) {
    const auto plan = [](int64_t m) { return choose_plan({m, 4096, 4096, 0, 132}, ""); };
    for (const int m : {1, 16, 48, 200, 4096})
        EXPECT_GE(plan(m).schedule.blocks * plan(m).config.members(), 96) << m;
    EXPECT_LE(plan(1).tile.tokens, 16);
    EXPECT_EQ(plan(200).tile.tokens % 104, 0);
    EXPECT_GE(plan(4096).tile.tokens, 176);
    // An H200 takes about 4.5 and 175 µs.
    EXPECT_NEAR(plan(1).estimated_us, 4.5, 1.5);
    EXPECT_NEAR(plan(4096).estimated_us, 175, 35);
}

TEST(Planner, TimeHasNoCliffAsMGrows) {
    for (const int64_t n : {576, 4096, 50257}) {
        double before = 1e9;
        for (int64_t m = 1; m < 3000; m += 1 + m / 16) {
            const double us = choose_plan({m, n, 4096, 0, 132}, "").estimated_us;
            EXPECT_LT(us, 1.5 * before) << m << " x " << n;
            before = us;
        }
    }
}

}  // namespace
}  // namespace tilewright::detail::sm90
