// Preloaded, so that the locked-memory limit and the size of /dev/shm are the described machine's and not this one's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

int getrlimit64(__rlimit_resource_t resource, struct rlimit64* limit) {
    const char* bytes = getenv("STANDIN_MEMLOCK_BYTES");
    if (resource != RLIMIT_MEMLOCK || !bytes) return prlimit64(0, resource, NULL, limit);
    limit->rlim_cur = limit->rlim_max = atoll(bytes);  // -1 is unlimited
    return 0;
}

int statvfs64(const char* path, struct statvfs64* usage) {
    const char* bytes = getenv("STANDIN_SHM_BYTES");
    if (strcmp(path, "/dev/shm") || !bytes) return ((typeof(statvfs64)*)dlsym(RTLD_NEXT, "statvfs64"))(path, usage);
    *usage = (struct statvfs64){.f_bsize = 4096, .f_frsize = 4096};
    usage->f_blocks = usage->f_bfree = usage->f_bavail = atoll(bytes) / 4096;
    return 0;
}
