/* hoplab's timed loops, on MPI. Each rank serves the engine of the same rank over a Unix socket, and
 * sleeps between batches. The engine lays out the buffers and checks the data, as it does for hoplab. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

/* The order of OPERATIONS and the fields of Request in protocol.py. */
enum { PINGPONG, BANDWIDTH, BARRIER, BCAST, SCATTER, GATHER, ALLGATHER, ALLTOALL, REDUCE, ALLREDUCE,
       REDUCE_SCATTER, SCAN, MEMCPY };
typedef struct {
    int64_t operation, size_bytes, first_bytes, second_bytes, with_data, warm, calls;
    int64_t leads, window, stride_bytes;
    int64_t root, out_offset, rewrite_bytes;
} Request;
typedef struct { int64_t elapsed_ns, lost_ns; } Reply;
typedef struct { char *bytes; int64_t size; } Buffer;

enum {
    LARGEST_WINDOW = 64,
    HUGE_FROM_BYTES = 4 << 20, /* NumPy asks for huge pages from this size up. */
    PAGE_BYTES = 4096,
    LINE_BYTES = 64,
    ORPHAN_SECONDS = 300, /* Give up if no engine ever connects. */
    FILLER = 0x40,        /* Repeated, an ordinary floating-point number. */
};

static int rank, ranks;

static void die(const char *what) {
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t clock_ns(void) { return read_clock(CLOCK_MONOTONIC); }

static int64_t off_core_ns(void) { return clock_ns() - read_clock(CLOCK_THREAD_CPUTIME_ID); }

static void resize(Buffer *buffer, int64_t size) {
    if (buffer->bytes && buffer->size == size) return;
    free(buffer->bytes);
    if (posix_memalign((void **)&buffer->bytes, LINE_BYTES, size + 1)) die("posix_memalign");
    if (size >= HUGE_FROM_BYTES) {
        size_t skip = PAGE_BYTES - (uintptr_t)buffer->bytes % PAGE_BYTES;
        madvise(buffer->bytes + skip, size - skip, MADV_HUGEPAGE);
    }
    memset(buffer->bytes, FILLER, size);
    buffer->size = size;
}

static void leg(const Request *r, char *buffer, int sends) {
    int peer = 1 - rank, size = r->size_bytes;
    if (r->operation == PINGPONG) {
        if (sends) MPI_Send(buffer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        else MPI_Recv(buffer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Request pending[LARGEST_WINDOW];
    for (int i = 0; i < r->window; i++, buffer += r->stride_bytes) {
        if (sends) MPI_Isend(buffer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &pending[i]);
        else MPI_Irecv(buffer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &pending[i]);
    }
    for (int i = 0; i < r->window; i++) MPI_Wait(&pending[i], MPI_STATUS_IGNORE);
}

static int64_t echo(const Request *r, char *buffer) {
    int64_t start = 0;
    if (rank > 1) return 0;
    for (int64_t call = -r->warm; call < r->calls; call++) {
        if (call == 0) start = clock_ns();
        leg(r, buffer, r->leads);
        leg(r, buffer, !r->leads);
    }
    return r->leads ? clock_ns() - start : 0;
}

static void reduce_scatter(char *out, char *got, int count, MPI_Datatype type) {
    int shares[ranks];
    for (int i = 0; i < ranks; i++) shares[i] = count / ranks + (i < count % ranks);
    if (count % ranks) MPI_Reduce_scatter(out, got, shares, type, MPI_SUM, MPI_COMM_WORLD);
    else MPI_Reduce_scatter_block(out, got, count / ranks, type, MPI_SUM, MPI_COMM_WORLD);
}

static inline void collective(const Request *r, char *out, char *got) {
    int size = r->size_bytes, root = r->root;
    int count = size % sizeof(double) ? size : size / (int)sizeof(double);
    MPI_Datatype type = size % sizeof(double) ? MPI_UINT8_T : MPI_DOUBLE; /* As hoplab's Case chooses. */
    MPI_Comm world = MPI_COMM_WORLD;
    switch (r->operation) {
    case BARRIER: MPI_Barrier(world); break;
    case BCAST: MPI_Bcast(out, size, MPI_BYTE, root, world); break;
    case SCATTER: MPI_Scatter(out, size, MPI_BYTE, got, size, MPI_BYTE, root, world); break;
    case GATHER: MPI_Gather(out, size, MPI_BYTE, got, size, MPI_BYTE, root, world); break;
    case ALLGATHER: MPI_Allgather(out, size, MPI_BYTE, got, size, MPI_BYTE, world); break;
    case ALLTOALL: MPI_Alltoall(out, size, MPI_BYTE, got, size, MPI_BYTE, world); break;
    case REDUCE: MPI_Reduce(out, got, count, type, MPI_SUM, root, world); break;
    case ALLREDUCE: MPI_Allreduce(out, got, count, type, MPI_SUM, world); break;
    case REDUCE_SCATTER: reduce_scatter(out, got, count, type); break;
    case SCAN: MPI_Scan(out, got, count, type, MPI_SUM, world); break;
    case MEMCPY:
        if (rank == 0) memcpy(got, out, size);
        __asm__ volatile("" ::: "memory");
    }
}

static int64_t back_to_back(const Request *r, char *first, char *second) {
    int64_t start = 0;
    for (int64_t call = -r->warm; call < r->calls; call++) {
        if (call == 0) start = clock_ns();
        collective(r, first + r->out_offset, second);
        char *swap = first;
        first = second, second = swap;
    }
    return clock_ns() - start;
}

static int64_t one_by_one(const Request *r, char *out, char *got) {
    int64_t elapsed = 0;
    for (int64_t call = -r->warm; call < r->calls; call++) {
        memset(out, FILLER + (call & 1), r->rewrite_bytes);
        MPI_Barrier(MPI_COMM_WORLD);
        int64_t before = clock_ns(), start = clock_ns();
        collective(r, out, got);
        int64_t end = clock_ns();
        if (call >= 0) elapsed += (end - start) - (start - before);
    }
    return elapsed;
}

static int could_pipeline(int operation) {
    return operation == BCAST || operation == SCATTER || operation == GATHER || operation == REDUCE
           || operation == REDUCE_SCATTER || operation == SCAN;
}

static FILE *accept_engine(const char *folder) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%d", folder, rank);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1)) die("bind");
    alarm(ORPHAN_SECONDS);
    FILE *engine = fdopen(accept(listener, NULL, NULL), "r+");
    if (!engine) die("accept");
    alarm(0);
    setvbuf(engine, NULL, _IONBF, 0);
    return engine;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    FILE *engine = accept_engine(argv[1]);
    Buffer first = {0}, second = {0};
    Request r;
    while (fread(&r, sizeof r, 1, engine)) {
        resize(&first, r.first_bytes);
        resize(&second, r.second_bytes);
        if (r.with_data && fread(first.bytes, 1, first.size, engine) + fread(second.bytes, 1, second.size, engine)
                               != (size_t)(first.size + second.size))
            break;
        Reply reply = {.lost_ns = -off_core_ns()};
        if (r.operation <= BANDWIDTH) reply.elapsed_ns = echo(&r, first.bytes);
        else if (could_pipeline(r.operation)) reply.elapsed_ns = one_by_one(&r, first.bytes, second.bytes);
        else reply.elapsed_ns = back_to_back(&r, first.bytes, second.bytes);
        reply.lost_ns += off_core_ns();
        fwrite(&reply, sizeof reply, 1, engine);
        if (r.with_data) {
            fwrite(first.bytes, 1, first.size, engine);
            fwrite(second.bytes, 1, second.size, engine);
        }
    }
    return MPI_Finalize();
}
