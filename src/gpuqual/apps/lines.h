// What the two batched solvers share. A thread solves one vec of systems, and a GPU's threads keep theirs side by
// side in bundles, so that they read neighbouring addresses. A CPU's thread reads one stretch of memory.

#define BUNDLE (IS_CPU ? 1 : 32)
#define AT(row, entry, entries) (((row) * (entries) + (entry)) * BUNDLE)
#define OWN(array, entries) (array + GLOBAL_ID_X / BUNDLE * AT(ROWS, 0, entries) + GLOBAL_ID_X % BUNDLE)

// What elimination leaves for back substitution. A CPU keeps it in its cache.
#if IS_CPU
#define FACTORS(name, scratch, entries) vec name[ROWS * (entries)]
#else
#define FACTORS(name, scratch, entries) TARGET(vec) name = OWN(scratch, entries)
#endif
