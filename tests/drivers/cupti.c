/* libcupti.so.13. It records the work of the test libcuda.so.1, in the structures of NVIDIA's header.
 *
 * Settings: "cupti_enable" and "cupti_flush" make those calls fail with that status. "cupti_silent" records nothing,
 * and "cupti_percent" is the rate of its clock. "cupti_drop" drops every copy's record, and "cupti_no_times" leaves
 * a copy's times at 0. */
#include "model.h"
#include <cupti_activity.h>

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char enabled[CUPTI_ACTIVITY_KIND_COUNT];
static uint8_t *buffer;
static size_t room, used, dropped;

static size_t size_of(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) return sizeof(CUpti_ActivityMemcpy6);
    return kind == CUPTI_ACTIVITY_KIND_MEMSET ? sizeof(CUpti_ActivityMemset4) : sizeof(CUpti_ActivityKernel10);
}

static void deliver(void) {
    if (buffer) complete(NULL, 0, buffer, room, used);
    buffer = NULL, room = used = 0;
}

static void observe(enum Work work, uint64_t start, uint64_t end) {
    CUpti_ActivityKind kind = work == KERNEL_WORK ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                              : work == COPY_WORK ? CUPTI_ACTIVITY_KIND_MEMCPY : CUPTI_ACTIVITY_KIND_MEMSET;
    size_t most_records;
    if (!enabled[kind] || setting("cupti_silent")) return;
    if (used + size_of(kind) > room) deliver(), request(&buffer, &room, &most_records);
    if (!buffer || (uintptr_t)buffer % ACTIVITY_RECORD_ALIGNMENT || (work == COPY_WORK && setting("cupti_drop"))) {
        dropped++;
        return;
    }
    double rate = (setting("cupti_percent") ?: 100) / 100.0;
    if (work == COPY_WORK && setting("cupti_no_times")) rate = 0;
#define WRITE(type) *(type *)(buffer + used) = (type){.kind = kind, .start = start * rate, .end = end * rate}
    if (work == KERNEL_WORK) WRITE(CUpti_ActivityKernel10);
    if (work == COPY_WORK) WRITE(CUpti_ActivityMemcpy6);
    if (work == CLEAR_WORK) WRITE(CUpti_ActivityMemset4);
    used += size_of(kind);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    *text = result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES" : "CUPTI_ERROR_UNKNOWN";
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested, CUpti_BuffersCallbackCompleteFunc completed) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver, CUPTI_ERROR_NOT_INITIALIZED);
    ((void (*)(__typeof__(gpu_observer)))dlsym(driver, "test_gpu_observe"))(observe);
    request = requested, complete = completed;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    note("cupti_enable");
    REQUIRE(request, CUPTI_ERROR_NOT_INITIALIZED);
    enabled[kind] = !setting("cupti_enable");
    return setting("cupti_enable");
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    note("cupti_disable");
    enabled[kind] = 0;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    REQUIRE(request, CUPTI_ERROR_INVALID_OPERATION);
    REQUIRE(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, CUPTI_ERROR_INVALID_PARAMETER);
    if (!setting("cupti_flush")) deliver();
    return setting("cupti_flush");
}
CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t valid, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : records;
    REQUIRE(next < records + valid, CUPTI_ERROR_MAX_LIMIT_REACHED);
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    *count = dropped, dropped = 0;
    return CUPTI_SUCCESS;
}
