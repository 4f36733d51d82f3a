/* Runs a GPU kernel's LLVM IR on the host, with a coroutine for each thread of a block.

   Each warp runs as far as it can before the next one starts, so a missing barrier gives a wrong answer. */
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
enum State { READY, AT_BARRIER, DONE };

static ucontext_t scheduler, contexts[MOST_THREADS];
static enum State states[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static int offered[MOST_THREADS];
static int thread, warp_size, block[2], grid[2];
static void (*kernel)(void);

static void pause_as(enum State state) {
    states[thread] = state;
    swapcontext(&contexts[thread], &scheduler);
}

static void run_thread(void) {
    kernel();
    pause_as(DONE);
}

static int read_lane(int value, int lane) {
    if (lane < 0 || lane >= warp_size) abort();
    offered[thread] = value;
    pause_as(READY);
    value = offered[thread / warp_size * warp_size + lane];
    pause_as(READY);
    return value;
}

static void run_block(int threads) {
    for (thread = 0; thread < threads; thread++) {
        getcontext(&contexts[thread]);
        contexts[thread].uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
        makecontext(&contexts[thread], run_thread, 0);
    }
    do {
        for (int first = (threads - 1) / warp_size * warp_size; first >= 0; first -= warp_size) do {
            for (thread = first; thread < first + warp_size && thread < threads; thread++)
                swapcontext(&scheduler, &contexts[thread]);
        } while (states[first] == READY);
        for (thread = 1; thread < threads; thread++)
            if (states[thread] != states[0]) abort(); /* only some of them reached a barrier */
    } while (states[0] == AT_BARRIER);
}

void simt_launch(void (*body)(void), int grid_x, int grid_y, int threads, int warp) {
    kernel = body, warp_size = warp, grid[0] = grid_x, grid[1] = grid_y;
    for (block[1] = 0; block[1] < grid_y; block[1]++)
        for (block[0] = 0; block[0] < grid_x; block[0]++) run_block(threads);
}

int nvvm_read_ptx_sreg_tid_x(void) { return thread; }
int nvvm_read_ptx_sreg_ctaid_x(void) { return block[0]; }
int nvvm_read_ptx_sreg_ctaid_y(void) { return block[1]; }
int nvvm_read_ptx_sreg_nctaid_x(void) { return grid[0]; }
void nvvm_barrier_cta_sync_aligned_all(int number) { pause_as(AT_BARRIER); }
float nvvm_shfl_sync_bfly_f32(int members, float value, int distance, int last) {
    union { float real; int bits; } each = {value};
    if (members != -1 || last != 31) abort();
    each.bits = read_lane(each.bits, thread % warp_size ^ distance);
    return each.real;
}

int amdgcn_workitem_id_x(void) { return thread; }
int amdgcn_workgroup_id_x(void) { return block[0]; }
int amdgcn_workgroup_id_y(void) { return block[1]; }
int *amdgcn_implicitarg_ptr(void) { return grid; }
void amdgcn_s_barrier(void) { pause_as(AT_BARRIER); }
int amdgcn_ds_bpermute(int byte, int value) { return read_lane(value, byte / 4); }
