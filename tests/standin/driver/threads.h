// Runs a grid on one core. A thread gets a stack of its own only when it stops at a barrier.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <deque>
#include <memory>
#include <vector>

#include "kernel_abi.h"

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
unsigned long long fp32_multiply_adds, fp64_multiply_adds;
}

namespace threads {

struct Fiber {
    jmp_buf resume;
    char stack[128 << 10];
};

inline jmp_buf scheduler, launcher;
inline Fiber* running;
inline std::vector<Fiber*> idle;
inline std::deque<Fiber*> at_barrier;
inline const Entry* kernel;
inline void** arguments;
inline dim3 next;

inline bool advance(dim3& index, dim3 size) {
    if (++index.x < size.x) return true;
    if (index.x = 0; ++index.y < size.y) return true;
    return index.y = 0, ++index.z < size.z;
}

inline void pause() {
    if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

inline void work() {
    for (;;) {
        idle.push_back(running);
        pause();
        while (next.z < blockDim.z) {
            threadIdx = next;
            advance(next, blockDim);
            kernel->run_thread(arguments);
        }
    }
}

inline void switch_to(Fiber* fiber) {
    running = fiber;
    if (!_setjmp(scheduler)) _longjmp(fiber->resume, 1);
}

inline void add_fiber() {
    ucontext_t context;
    getcontext(&context);
    running = new Fiber;
    context.uc_stack = {running->stack, 0, sizeof running->stack};
    makecontext(&context, work, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

inline void run_block() {
    for (next = {}; next.z < blockDim.z;) {
        if (idle.empty()) add_fiber();
        Fiber* fiber = idle.back();
        idle.pop_back();
        switch_to(fiber);
    }
    // First in, first out: no thread passes a barrier before all have come to it.
    while (!at_barrier.empty()) {
        Fiber* fiber = at_barrier.front();
        at_barrier.pop_front();
        switch_to(fiber);
    }
}

[[noreturn]] inline void abandon(int error) { _longjmp(launcher, error); }

// Zero, or the error that the grid was abandoned with.
inline int run_grid(const Entry* entry, void** values, dim3 grid, dim3 block) {
    kernel = entry, arguments = values, gridDim = grid, blockDim = block, blockIdx = {};
    if (int error = _setjmp(launcher)) return at_barrier.clear(), error;
    do run_block();
    while (advance(blockIdx, gridDim));
    return 0;
}

}  // namespace threads

extern "C" void __syncthreads() {
    dim3 me = threadIdx;
    threads::at_barrier.push_back(threads::running);
    threads::pause();
    threadIdx = me;
}
