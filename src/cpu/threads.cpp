#include "cpu/cpu.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tilewright::detail::cpu {
namespace {

struct Loop {
    const std::function<void(int64_t)>& body;
    int64_t tasks;
    std::atomic<int64_t> next = 0;

    void drain() {
        for (int64_t task = next++; task < tasks; task = next++) body(task);
    }
};

/// The caller works too, and works alone while the pool serves another caller or, after a fork,
/// has no threads.
class Pool {
public:
    const int workers = int(std::max(1u, std::thread::hardware_concurrency())) - 1;

    Pool() {
        for (int i = 0; i < workers; ++i) std::thread([this] { serve(); }).detach();
    }

    void run(Loop& loop, int helpers) {
        if (helpers == 0 || getpid() != process_ || busy_.exchange(true)) return loop.drain();
        std::unique_lock lock(mutex_);
        loop_ = &loop;
        wanted_ = helpers;
        lock.unlock();
        work_.notify_all();
        loop.drain();
        lock.lock();
        wanted_ = 0;
        done_.wait(lock, [&] { return joined_ == 0; });
        busy_ = false;
    }

private:
    void serve() {
        std::unique_lock lock(mutex_);
        while (true) {
            work_.wait(lock, [&] { return wanted_ > 0; });
            --wanted_;
            ++joined_;
            lock.unlock();
            loop_->drain();
            lock.lock();
            if (--joined_ == 0) done_.notify_one();
        }
    }

    const pid_t process_ = getpid();
    std::atomic<bool> busy_ = false;
    std::mutex mutex_;
    std::condition_variable work_, done_;
    Loop* loop_ = nullptr;
    int wanted_ = 0, joined_ = 0;
};

}  // namespace

void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& body) {
    if (tasks <= 0) return;
    static Pool& pool = *new Pool;  // never destroyed: its threads outlive main
    const int64_t helpers = threads > 0 ? std::min(threads - 1, pool.workers) : pool.workers;
    Loop loop{body, tasks};
    pool.run(loop, int(std::min(helpers, tasks - 1)));
}

}  // namespace tilewright::detail::cpu
