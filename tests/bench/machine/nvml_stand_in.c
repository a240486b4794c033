/* The calls of NVML that tazza makes, with the types of nvml.h. It has one GPU, which has one MIG instance.
   READINGS holds an SM clock and reasons for each sample, and its last pair is repeated. Minus N is the error N. */
#include <stdlib.h>
#include <string.h>

static char gpu, instance;
static int is_ready, taken;

static long long scripted(int place) {
    char *text = getenv("READINGS");
    long long pair[2] = {0, 0};
    for (int k = 0; k < taken && *text; k++) {
        pair[0] = strtoll(text, &text, 0);
        pair[1] = strtoll(text, &text, 0);
    }
    return pair[place];
}

const char *nvmlErrorString(int code) { return code == 15 ? "GPU is lost" : code == 6 ? "Not Found" : "Invalid"; }

int nvmlInit_v2(void) {
    is_ready = 1, taken = 0;
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    *device = !strcmp(uuid, "GPU-whole") ? &gpu : !strcmp(uuid, "MIG-part") ? &instance : NULL;
    return !is_ready ? 1 : *device ? 0 : 6;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *part, void **device) {
    *device = &gpu;
    return part == &instance ? 0 : 2;
}

int nvmlDeviceGetMaxClockInfo(void *device, int type, unsigned *mhz) {
    *mhz = 2000;
    return device == &gpu && type == 1 ? 0 : 2;
}

int nvmlDeviceGetClockInfo(void *device, int type, unsigned *mhz) {
    if (device != &gpu || (type != 1 && type != 2)) return 2;
    taken += type == 1;
    *mhz = type == 1 ? scripted(0) : 2619;
    return scripted(0) < 0 ? -scripted(0) : 0;
}

int REASONS(void *device, unsigned long long *reasons) {
    *reasons = scripted(1);
    return device != &gpu ? 2 : scripted(1) < 0 ? -scripted(1) : 0;
}
