/* libnvidia-ml.so.1. It has only queries, so a call that changed a setting would fail. No wheel has its header. */
#include "model.h"

typedef struct { unsigned pid; unsigned long long memory; unsigned instance, compute_instance; } Process;

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.1"); return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **card) {
    *card = &current;
    return strcmp(uuid, "GPU-abababab-abab-abab-abab-abababababab") ? 6 : OK;
}
int nvmlDeviceGetClockInfo(void *card, int clock, unsigned *mhz) { *mhz = clock == 1 ? 1980 : 2619; return OK; }
/* The card draws a steady "watts". Like a real one's, its count moves only every 20 ms. */
int nvmlDeviceGetTotalEnergyConsumption(void *card, unsigned long long *millijoules) {
    *millijoules = now_ns() / 20000000 * 20 * setting("watts");
    return *millijoules ? OK : 3;
}
int nvmlDeviceGetTemperature(void *card, int sensor, unsigned *celsius) { *celsius = 41; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, unsigned long long *bits) { *bits = setting("throttle"); return OK; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = 1 + setting("strangers");
    REQUIRE(room >= *count, 7);
    for (unsigned i = 0; i < *count; i++) processes[i] = (Process){i ? setting("stranger_pid") ?: 1 : getpid()};
    return OK;
}
