// Four of the workloads in plain C with OpenMP, as one would first write them. Each takes gpuqual's own arrays.
#include <stddef.h>

static inline int wrap(int i, int n) { return i < 0 ? i + n : i >= n ? i - n : i; }
#define ROW(array, y, z) (array + ((size_t)wrap(z, n) * n + wrap(y, n)) * n)

// The ends of a row are done apart, so that the loop between them vectorises.
#define ALONG_ROW(reach, CELL)                                       \
    _Pragma("omp simd") for (int x = reach; x < n - reach; x++) {    \
        CELL(x, INSIDE);                                             \
    }                                                                \
    for (int i = 0; i < 2 * reach; i++) {                            \
        int x = i < reach ? i : n - 2 * reach + i;                   \
        CELL(x, AROUND);                                             \
    }
#define INSIDE(x) (x)
#define AROUND(x) wrap(x, n)

void heat_cube(int n, int steps, float* u, float* next) {
    for (int step = 0; step < steps; step++) {
#pragma omp parallel for collapse(2)
        for (int z = 0; z < n; z++)
            for (int y = 0; y < n; y++) {
                const float *c = ROW(u, y, z), *south = ROW(u, y - 1, z), *north = ROW(u, y + 1, z);
                const float *below = ROW(u, y, z - 1), *above = ROW(u, y, z + 1);
                float* out = ROW(next, y, z);
#define HEAT(x, AT)                                                                                     \
    out[x] = c[x] + (0.10f * (c[AT(x - 1)] + c[AT(x + 1)] - 2 * c[x]) +                                 \
                     0.12f * (south[x] + north[x] - 2 * c[x]) + 0.14f * (below[x] + above[x] - 2 * c[x]))
                ALONG_ROW(1, HEAT)
            }
        float* swap = u;
        u = next, next = swap;
    }
}

// Here each plane ends in a spare row.
#undef ROW
#define ROW(array, y, z) (array + ((size_t)wrap(z, n) * (n + 1) + wrap(y, n)) * n)

void sound_wave(int n, int steps, float* u, float* older, const float* speed2) {
    for (int step = 0; step < steps; step++) {
#pragma omp parallel for collapse(2)
        for (int z = 0; z < n; z++)
            for (int y = 0; y < n; y++) {
                const float *c = ROW(u, y, z), *speed = ROW(speed2, y, z), *near[5][4];
                float* out = ROW(older, y, z);
                for (int r = 1; r <= 4; r++) {
                    near[r][0] = ROW(u, y - r, z), near[r][1] = ROW(u, y + r, z);
                    near[r][2] = ROW(u, y, z - r), near[r][3] = ROW(u, y, z + r);
                }
#define RING(x, AT, r) \
    (c[AT(x - r)] + c[AT(x + r)] + near[r][0][x] + near[r][1][x] + near[r][2][x] + near[r][3][x])
#define SOUND(x, AT)                                                                             \
    out[x] = 2 * c[x] - out[x] +                                                                 \
             speed[x] * (8.0f / 5 * RING(x, AT, 1) - 1.0f / 5 * RING(x, AT, 2) +                 \
                         8.0f / 315 * RING(x, AT, 3) - 1.0f / 560 * RING(x, AT, 4) - 205.0f / 24 * c[x])
                ALONG_ROW(4, SOUND)
            }
        float* swap = u;
        u = older, older = swap;
    }
}

// In place, a field at a time. Rows hold h, u and v in turn.
#define FIELD(field, y) (state + ((size_t)wrap(y, n) * 3 + field) * (n + MARGIN))
void shallow_sea(int n, int steps, double* state) {
#pragma omp parallel
    for (int step = 0; step < steps; step++) {
#pragma omp for
        for (int y = 0; y < n; y++) {
            double *h = FIELD(0, y), *u = FIELD(1, y), *v = FIELD(2, y), *south = FIELD(2, y - 1);
#define HEIGHT(x, AT) h[x] -= 0.5 * (u[x] - u[AT(x - 1)] + v[x] - south[x])
            ALONG_ROW(1, HEIGHT)
#define EAST(x, AT) u[x] += -0.5 * (h[AT(x + 1)] - h[x]) + 0.0025 * (v[x] + v[AT(x + 1)] + south[x] + south[AT(x + 1)])
            ALONG_ROW(1, EAST)
        }
#pragma omp for
        for (int y = 0; y < n; y++) {
            double *h = FIELD(0, y), *u = FIELD(1, y), *v = FIELD(2, y), *h1 = FIELD(0, y + 1), *u1 = FIELD(1, y + 1);
#define NORTH(x, AT) v[x] += -0.5 * (h1[x] - h[x]) - 0.0025 * (u[x] + u[AT(x - 1)] + u1[x] + u1[AT(x - 1)])
            ALONG_ROW(1, NORTH)
        }
    }
}

static void forces(int atoms, const double* x, double* force) {
    const double *y = x + atoms, *z = y + atoms;
#pragma omp parallel for
    for (int i = 0; i < atoms; i++) {
        double fx = 0, fy = 0, fz = 0;
#pragma omp simd reduction(+ : fx, fy, fz)
        for (int j = 0; j < atoms; j++) {
            double dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
            double inverse2 = 1 / (1e-30 + dx * dx + dy * dy + dz * dz), inverse6 = inverse2 * inverse2 * inverse2;
            double push = inverse2 * inverse6 * (inverse6 - 0.5);
            fx += push * dx, fy += push * dy, fz += push * dz;
        }
        force[i] = 48 * fx, force[atoms + i] = 48 * fy, force[2 * atoms + i] = 48 * fz;
    }
}

void atom_pairs(int n, int steps, double* x, double* v, double* force) {
    const int atoms = n * n * n;
    const double dt = 0.002;
    forces(atoms, x, force);
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < 3 * atoms; i++) x[i] += dt * (v[i] += dt / 2 * force[i]);
        forces(atoms, x, force);
        for (int i = 0; i < 3 * atoms; i++) v[i] += dt / 2 * force[i];
    }
}

// Not a solver: only the gathers that graph_solve makes in one step, by its own table.
double gather(size_t count, const int* table, const double* values) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (size_t i = 0; i < count / 8; i++) {
        const int* at = table + 8 * i;
        sum += ((values[at[0]] + values[at[1]]) + (values[at[2]] + values[at[3]])) +
               ((values[at[4]] + values[at[5]]) + (values[at[6]] + values[at[7]]));
    }
    return sum;
}
