// What a kernel that was compiled for the host shares with the driver.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

struct Parameter {
    unsigned size;
    bool is_pointer;
};

struct Entry {
    void (*run_thread)(void** arguments);
    const Parameter* parameters;  // ends with a size of zero
};

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned long long fp32_multiply_adds, fp64_multiply_adds;
void __syncthreads();
}
