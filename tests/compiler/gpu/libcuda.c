/* A stand-in for CUDA's driver, with two devices. Memory is the host's, and copies are real.
 * Kernels compute nothing. What CUDA would refuse is refused: work without a context, and streams,
 * events and kernels that are destroyed or belong to another device. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEVICES 2
#define TOTAL_BYTES (16ul << 30)
#define HEADER_BYTES 4096
#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define REQUIRE_CONTEXT REQUIRE(depth, INVALID_CONTEXT)
#define ACCEPT(declaration) CUresult declaration { return CUDA_SUCCESS; }

/* For tests to read. */
_Atomic long allocated_bytes, launches[DEVICES], waits_for_events;

struct CUctx_st { CUdevice device; };
struct CUstream_st { CUcontext context; };
struct CUevent_st { CUcontext context; };
struct CUlib_st { int is_loaded; };

static struct CUctx_st contexts[DEVICES] = {{0}, {1}};
static _Thread_local CUcontext stack[32];
static _Thread_local int depth;

static CUcontext current(void) { return depth ? stack[depth - 1] : NULL; }

static int is_usable(CUstream stream) {
    return depth && (stream <= CU_STREAM_PER_THREAD || stream->context == current());
}

ACCEPT(cuInit(unsigned flags))
ACCEPT(cuCtxSynchronize(void))
ACCEPT(cuDevicePrimaryCtxRelease(CUdevice device))

#define ANSWER(declaration, statement) CUresult declaration { statement; return CUDA_SUCCESS; }

ANSWER(cuDriverGetVersion(int *version), *version = CUDA_VERSION)
ANSWER(cuGetErrorName(CUresult error, const char **text), *text = "refused")
ANSWER(cuGetErrorString(CUresult error, const char **text), *text = "refused by the stand-in")
ANSWER(cuDeviceGetCount(int *count), *count = DEVICES)
ANSWER(cuDeviceGet(CUdevice *device, int number), *device = number)
ANSWER(cuDeviceGetName(char *name, int room, CUdevice device), strncpy(name, "stand-in", room))
ANSWER(cuDeviceGetUuid(CUuuid *id, CUdevice device), *id = (CUuuid){{device}})
ANSWER(cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device), *context = &contexts[device])
ANSWER(cuCtxGetCurrent(CUcontext *context), *context = current())
ANSWER(cuCtxPushCurrent(CUcontext context), stack[depth++] = context)
ANSWER(cuCtxGetDevice(CUdevice *device), REQUIRE_CONTEXT; *device = current()->device)
ANSWER(cuStreamGetCtx(CUstream stream, CUcontext *context), *context = stream->context)
ANSWER(cuStreamDestroy(CUstream stream), stream->context = NULL)
ANSWER(cuStreamSynchronize(CUstream stream), REQUIRE(is_usable(stream), INVALID_HANDLE))
ANSWER(cuEventDestroy(CUevent event), event->context = NULL)
ANSWER(cuLibraryUnload(CUlibrary library), library->is_loaded = 0)
ANSWER(cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name),
       *kernel = (CUkernel)library)
ANSWER(cuKernelGetFunction(CUfunction *function, CUkernel kernel), *function = (CUfunction)kernel)
ANSWER(cuKernelGetAttribute(int *value, CUfunction_attribute which, CUkernel kernel, CUdevice device),
       *value = 1024)

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
    default: *value = 1;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE_CONTEXT;
    if (context) *context = current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (depth) depth--;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    REQUIRE_CONTEXT;
    *total = TOTAL_BYTES;
    *free = TOTAL_BYTES - allocated_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    REQUIRE_CONTEXT;
    size_t *header =
        mmap(NULL, HEADER_BYTES + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(header != MAP_FAILED, OUT_OF_MEMORY);
    allocated_bytes += *header = size;
    *address = (CUdeviceptr)header + HEADER_BYTES;
    return CUDA_SUCCESS;
}

/* The pages stay reserved, so that any later use of them crashes. */
CUresult cuMemFree(CUdeviceptr address) {
    size_t *header = (size_t *)(address - HEADER_BYTES);
    allocated_bytes -= *header;
    return mprotect(header, HEADER_BYTES + *header, PROT_NONE);
}

#define COPY(name, Target, Source)                                              \
    CUresult name(Target target, Source source, size_t size, CUstream stream) { \
        REQUIRE(is_usable(stream), INVALID_HANDLE);                             \
        memmove((void *)target, (const void *)source, size);                    \
        return CUDA_SUCCESS;                                                    \
    }

COPY(cuMemcpyHtoDAsync, CUdeviceptr, const void *)
COPY(cuMemcpyDtoHAsync, void *, CUdeviceptr)
COPY(cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr)

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE_CONTEXT;
    (*stream = malloc(sizeof **stream))->context = current();
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    REQUIRE_CONTEXT;
    (*event = malloc(sizeof **event))->context = current();
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    REQUIRE(is_usable(stream) && event->context == current(), INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    REQUIRE(is_usable(stream) && event->context, INVALID_HANDLE);
    waits_for_events++;
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *options,
                           void **values, unsigned count, CUlibraryOption *library_options,
                           void **library_values, unsigned library_count) {
    REQUIRE(!memcmp(code, "\177ELF", 4), INVALID_IMAGE);
    (*library = malloc(sizeof **library))->is_loaded = 1;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction function, void **arguments,
                          void **extra) {
    REQUIRE(is_usable(how->hStream) && ((CUlibrary)function)->is_loaded, INVALID_HANDLE);
    REQUIRE(how->gridDimX && how->blockDimX && how->blockDimX <= 1024, INVALID_VALUE);
    launches[current()->device]++;
    return CUDA_SUCCESS;
}

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* The header gives many of the functions above the suffix of their version. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char versioned[256] = "";
    strcat(strncat(versioned, name, 200), "_v2");
    if (!(*function = dlsym(self, versioned)) && !(*function = dlsym(self, name)))
        *function = unsupported;
    if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}
