// The D3Q19 lattice. Populations are kept as differences from those of a fluid at rest, which saves digits.
// Direction 0 is rest, and q + 9 is the opposite of q; d3q19.py has the same order.

DEVICE int velocity(int q, int axis) {
    const int first_half[10][3] = {{0, 0, 0},  {1, 0, 0}, {0, 1, 0},  {0, 0, 1}, {1, 1, 0},
                                   {1, -1, 0}, {1, 0, 1}, {1, 0, -1}, {0, 1, 1}, {0, 1, -1}};
    return q < 10 ? first_half[q][axis] : -first_half[q - 9][axis];
}

DEVICE real weight(int q) { return q == 0 ? (real)1 / 3 : (q - 1) % 9 < 3 ? (real)1 / 18 : (real)1 / 36; }

// sum + sign * v, with no arithmetic on a zero.
DEVICE vec add_signed(vec sum, int sign, vec v) { return sign > 0 ? sum + v : sign < 0 ? sum - v : sum; }

// BGK: move each population a share `rate` of the way to equilibrium.
DEVICE void collide(vec* f, real rate) {
    vec excess = f[0], u[3] = {0, 0, 0};
    EACH(q, 9) {
        excess += f[q + 1] + f[q + 10];
        EACH(axis, 3) u[axis] = add_signed(u[axis], velocity(q + 1, axis), f[q + 1] - f[q + 10]);
    }
    vec density = 1 + excess, volume = 1 / density;
    EACH(axis, 3) u[axis] *= volume;
    vec level = excess - 1.5f * density * (u[0] * u[0] + u[1] * u[1] + u[2] * u[2]);
    f[0] += rate * (weight(0) * level - f[0]);
    EACH(q, 9) {
        vec along = 0;
        EACH(axis, 3) along = add_signed(along, velocity(q + 1, axis), u[axis]);
        vec flow = density * along, even = level + 4.5f * flow * along;
        f[q + 1] += rate * (weight(q + 1) * (even + 3 * flow) - f[q + 1]);
        f[q + 10] += rate * (weight(q + 1) * (even - 3 * flow) - f[q + 10]);
    }
}
