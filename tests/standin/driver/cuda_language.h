// CUDA's built-in names in plain C++. Blocks run one after another, and threads take turns at barriers.
// modules.h puts kernel_abi.h before this text, and the kernel after it.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = decltype(sizeof 0);

#define STANDIN_VECTORS(name, T)                                                   \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                             \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };  \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(ulonglong, unsigned long long)

inline float fmaf(float a, float b, float c) { return ++fp32_multiply_adds, __builtin_fmaf(a, b, c); }
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return ++fp64_multiply_adds, __builtin_fma(a, b, c); }

#define STANDIN_UNARY(name)                                           \
    inline float name##f(float x) { return __builtin_##name##f(x); }  \
    inline float name(float x) { return __builtin_##name##f(x); }     \
    inline double name(double x) { return __builtin_##name(x); }
STANDIN_UNARY(sqrt) STANDIN_UNARY(fabs) STANDIN_UNARY(floor) STANDIN_UNARY(ceil) STANDIN_UNARY(rint)
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(erf) STANDIN_UNARY(erfc)
STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tanh) STANDIN_UNARY(acos) STANDIN_UNARY(cbrt)

#define STANDIN_BINARY(name)                                                      \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }  \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }     \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
STANDIN_BINARY(fmin) STANDIN_BINARY(fmax) STANDIN_BINARY(pow) STANDIN_BINARY(atan2) STANDIN_BINARY(copysign)

inline float __expf(float x) { return exp(x); }
inline float __logf(float x) { return log(x); }
inline float __sinf(float x) { return sin(x); }
inline float __cosf(float x) { return cos(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
inline int abs(int x) { return x < 0 ? -x : x; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T> void __stcs(T* to, T value) { *to = value; }
template <class T> void __stcg(T* to, T value) { *to = value; }
inline void __threadfence() {}

#define STANDIN_ATOMIC(name, result) \
    template <class T, class V> T name(T* at, V value) { T old = *at; *at = result; return old; }
STANDIN_ATOMIC(atomicAdd, old + T(value))
STANDIN_ATOMIC(atomicMin, min(old, T(value)))
STANDIN_ATOMIC(atomicMax, max(old, T(value)))
STANDIN_ATOMIC(atomicOr, old | T(value))
STANDIN_ATOMIC(atomicExch, T(value))
template <class T, class V> T atomicCAS(T* at, V expected, V value) { return *at == T(expected) ? atomicExch(at, value) : *at; }

namespace standin {
template <class T> constexpr Parameter parameter{sizeof(T), false};
template <class T> constexpr Parameter parameter<T*>{sizeof(T*), true};

template <auto kernel> struct Export;
template <class... Types, void (*kernel)(Types...)> struct Export<kernel> {
    template <size_t... index> struct Call {
        static void run(void** arguments) { kernel(*(Types*)arguments[index]...); }
    };
    static constexpr Parameter parameters[] = {parameter<Types>..., {}};
    static constexpr Entry entry{Call<__integer_pack(sizeof...(Types))...>::run, parameters};
};
}  // namespace standin

#define STANDIN_EXPORT(name) extern "C" const Entry standin_##name = standin::Export<name>::entry;
