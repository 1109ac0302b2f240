// Room for the registers of warps. PTX names thousands of registers of which a warp may use few,
// so clearing them would take longer than running it. A warp gets another's leavings, as on a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace tilewright::sim {

class RegisterPool {
    struct Free {
        void operator()(uint64_t* words) const { std::free(words); }
    };
    struct File {
        std::unique_ptr<uint64_t, Free> words;
        size_t size = 0;
        bool in_use = false;
    };
    struct GiveBack {
        RegisterPool* pool;
        size_t index;

        void operator()(uint64_t*) const {
            pool->files_[index].in_use = false;
            pool->first_free_ = std::min(pool->first_free_, index);
        }
    };

public:
    using Lease = std::unique_ptr<uint64_t, GiveBack>;

    Lease take(size_t size) {
        while (first_free_ < files_.size() && files_[first_free_].in_use) ++first_free_;
        File& file = first_free_ < files_.size() ? files_[first_free_] : files_.emplace_back();
        if (file.size < size) {
            // Unlike a vector, this leaves the pages that are never used untouched.
            auto* words = static_cast<uint64_t*>(std::calloc(size, sizeof(uint64_t)));
            if (!words) throw std::bad_alloc();
            file.words.reset(words);
            file.size = size;
        }
        file.in_use = true;
        return {file.words.get(), {this, first_free_}};
    }

private:
    std::vector<File> files_;
    size_t first_free_ = 0;
};

}  // namespace tilewright::sim
