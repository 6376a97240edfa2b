/* Stands in for nccl-tests: a real, checked MPI collective, printed in that tool's layout. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *name = strrchr(argv[0], '/') + 1;
    int reduces = !strcmp(name, "all_reduce_perf"), rank, ranks, option, repeats = 5;
    long bytes = 0, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    while ((option = getopt(argc, argv, "b:e:g:w:n:c:a:")) != -1) {
        if (option == '?') return 2;
        if (option == 'e') bytes = atol(optarg);
    }
    int count = bytes / 4;
    float *in = malloc(bytes), *out = malloc(bytes);
    for (int i = 0; i < count; i++) in[i] = 1;
    char host[64] = "", hosts[64][64];
    gethostname(host, sizeof host);
    MPI_Gather(host, 64, MPI_CHAR, hosts, 64, MPI_CHAR, 0, MPI_COMM_WORLD);

    double seconds = 1e9;
    for (int repeat = 0; repeat < repeats; repeat++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double began = MPI_Wtime();
        if (reduces) MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        else MPI_Alltoall(in, count / ranks, MPI_FLOAT, out, count / ranks, MPI_FLOAT, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        if (repeat && MPI_Wtime() - began < seconds) seconds = MPI_Wtime() - began;
    }
    for (int i = 0; i < count / ranks * ranks; i++) wrong += out[i] != (reduces ? ranks : 1);

    if (rank == 0) {
        double algbw = bytes / seconds / 1e9, busbw = algbw * (reduces ? 2 : 1) * (ranks - 1) / ranks;
        printf("# Collective test starting: %s\n", name);
        printf("# nThread 1 nGpus 1 minBytes %ld maxBytes %ld step: 1048576(bytes) warmup iters: 1 iters: %d "
               "agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n", bytes, bytes, repeats);
        for (int each = 0; each < ranks; each++)
            printf("#  Rank %2d Group  0 Pid %6d on %10s device  0 [0000:07:00] CPU\n", each, getpid(), hosts[each]);
        printf("#\n#       size         count      type   redop    root     time   algbw   busbw #wrong"
               "     time   algbw   busbw #wrong\n");
        printf("%12ld  %12d     float  %6s      -1", bytes, reduces ? count : count / ranks, reduces ? "sum" : "none");
        for (int placement = 0; placement < 2; placement++)
            printf("  %7.1f  %6.4f  %6.4f  %5ld", seconds * 1e6, algbw, busbw, wrong);
        printf("\n# Out of bounds values : %ld %s\n", wrong, wrong ? "FAILED" : "OK");
        printf("# Avg bus bandwidth    : %g\n#\n# Collective test concluded: %s\n", busbw, name);
    }
    MPI_Finalize();
    return wrong != 0;
}
