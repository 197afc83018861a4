/* A stand-in for libnvidia-ml, whose cards are directories. NVIDIA's header holds every signature to the real one.
 *
 * /run/cards/N is the card with NVML's index N. Each file in it is read whenever it is asked about:
 *   model, minor   what it is; its bus is N + 1
 *   busy           percent; "?" cannot be read
 *   processes      lines of PID MEGABYTES PERCENT; one that has ended is left out
 *   graphics       the same, of those that draw
 *   ecc, xid       uncorrected errors; an Xid to report, once
 *   lost           it has fallen off the bus
 *   mig/M          an instance, with the files profile and processes; its GPU instance is M + 1
 * While /run/cards/hang exists, every call blocks.
 */
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ROOT "/run/cards"
enum { CARDS = 16, INSTANCES = 7, PROCESSES = 64, WATTS = 300, MEGABYTES = 16384 };

struct nvmlDevice_st { int card, instance; char path[64]; };
struct nvmlEventSet_st { nvmlDevice_t device; };
struct process { unsigned pid, megabytes, percent; };

static struct nvmlDevice_st devices[CARDS][INSTANCES + 1];

static const char *path_of(nvmlDevice_t device, const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", device->path, name);
    return path;
}

static int has(nvmlDevice_t device, const char *name) { return access(path_of(device, name), F_OK) == 0; }

static const char *text(nvmlDevice_t device, const char *name) {
    static char line[64];
    FILE *file = fopen(path_of(device, name), "r");
    if (!file || !fgets(line, sizeof line, file)) line[0] = 0;
    if (file) fclose(file);
    line[strcspn(line, "\n")] = 0;
    return line;
}

static void block_while_hung(void) {
    while (access(ROOT "/hang", F_OK) == 0) usleep(50000);
}

#define ENTER(device) \
    block_while_hung(); \
    if (has(&devices[(device)->card][0], "lost")) return NVML_ERROR_GPU_IS_LOST

static unsigned long long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

static unsigned listed(nvmlDevice_t device, const char *list, struct process *all) {
    unsigned count = 0;
    FILE *file = fopen(path_of(device, list), "r");
    while (file && count < PROCESSES / 2 && fscanf(file, "%u %u %u", &all->pid, &all->megabytes, &all->percent) == 3)
        if (kill((pid_t)all->pid, 0) == 0) count++, all++;
    if (file) fclose(file);
    return count;
}

static unsigned processes(nvmlDevice_t device, struct process *all) {
    unsigned count = listed(device, "processes", all);
    return count + listed(device, "graphics", all + count);
}

static nvmlReturn_t busy(nvmlDevice_t device, unsigned *percent) {
    ENTER(device);
    if (device->instance || has(device, "mig")) return NVML_ERROR_NOT_SUPPORTED;
    if (text(device, "busy")[0] == '?') return NVML_ERROR_UNKNOWN;
    struct process all[PROCESSES];
    *percent = (unsigned)atoi(text(device, "busy"));
    for (unsigned at = processes(device, all); at-- > 0;) *percent += all[at].percent;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    block_while_hung();
    for (int card = 0; card < CARDS; card++) {
        for (int instance = 0; instance <= INSTANCES; instance++) {
            nvmlDevice_t device = &devices[card][instance];
            device->card = card, device->instance = instance;
            if (instance) snprintf(device->path, sizeof device->path, ROOT "/%d/mig/%d", card, instance - 1);
            else snprintf(device->path, sizeof device->path, ROOT "/%d", card);
        }
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    block_while_hung();
    for (*count = 0; *count < CARDS && has(&devices[*count][0], "model");) ++*count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= CARDS) return NVML_ERROR_INVALID_ARGUMENT;
    *device = &devices[index][0];
    ENTER(*device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER(device);
    int written = snprintf(name, length, "%s", text(&devices[device->card][0], "model"));
    if (device->instance) snprintf(name + written, length - (unsigned)written, " MIG %s", text(device, "profile"));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER(device);
    if (device->instance) snprintf(uuid, length, "MIG-%d-%d", device->card, device->instance - 1);
    else snprintf(uuid, length, "GPU-%d", device->card);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER(device);
    *minor = (unsigned)atoi(text(device, "minor"));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(device);
    memset(pci, 0, sizeof *pci);
    pci->bus = (unsigned)device->card + 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    utilization->memory = 0;
    return busy(device, &utilization->gpu);
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long last_seen,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples) {
    unsigned percent;
    nvmlReturn_t result = type == NVML_GPU_UTILIZATION_SAMPLES ? busy(device, &percent) : NVML_ERROR_NOT_SUPPORTED;
    if (result != NVML_SUCCESS) return result;
    if (microseconds() <= last_seen) return NVML_ERROR_NOT_FOUND;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT, *count = 1;
    if (samples) *samples = (nvmlSample_t){.timeStamp = microseconds(), .sampleValue.uiVal = percent};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen) {
    ENTER(device);
    struct process all[PROCESSES];
    unsigned room = *count;
    *count = processes(device, all);
    if (*count == 0 || microseconds() <= last_seen) return NVML_ERROR_NOT_FOUND;
    if (!samples || room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++)
        samples[at] = (nvmlProcessUtilizationSample_t){all[at].pid, microseconds(), all[at].percent, 0, 0, 0};
    return NVML_SUCCESS;
}

static nvmlReturn_t running(nvmlDevice_t device, const char *list, unsigned *count, nvmlProcessInfo_t *infos) {
    ENTER(device);
    struct process all[PROCESSES];
    unsigned room = *count;
    *count = listed(device, list, all);
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++)
        infos[at] = (nvmlProcessInfo_t){.pid = all[at].pid, .usedGpuMemory = (unsigned long long)all[at].megabytes << 20};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    return running(device, "processes", count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    return running(device, "graphics", count, infos);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    struct process all[PROCESSES];
    memory->total = (unsigned long long)MEGABYTES << 20, memory->used = memory->reserved = 0;
    for (unsigned at = processes(device, all); at-- > 0;) memory->used += (unsigned long long)all[at].megabytes << 20;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    ENTER(device);
    *millijoules = microseconds() / 1000 * WATTS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t error, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    ENTER(device);
    if (error != NVML_MEMORY_ERROR_TYPE_UNCORRECTED || counter != NVML_VOLATILE_ECC) return NVML_ERROR_NOT_SUPPORTED;
    *count = strtoull(text(device, "ecc"), NULL, 10);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(device);
    *current = *pending = has(device, "mig") ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(device);
    *count = INSTANCES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    ENTER(device);
    if (index >= INSTANCES) return NVML_ERROR_INVALID_ARGUMENT;
    *instance = &devices[device->card][index + 1];
    return has(*instance, "profile") ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = (unsigned)device->instance;
    return device->instance ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = 0;
    return device->instance ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = calloc(1, sizeof **set);
    return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(device);
    if (types & nvmlEventTypeXidCriticalError) set->device = device;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
    unsigned long long xid = set->device ? strtoull(text(set->device, "xid"), NULL, 10) : 0;
    if (!xid) {
        if (timeout_ms) usleep(timeout_ms * 1000);
        return NVML_ERROR_TIMEOUT;
    }
    unlink(path_of(set->device, "xid"));
    *data = (nvmlEventData_t){set->device, nvmlEventTypeXidCriticalError, xid, 0xFFFFFFFF, 0xFFFFFFFF};
    return NVML_SUCCESS;
}
