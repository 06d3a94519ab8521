// The part of the CUDA driver API that nearattn and its tests use. cuda.h gives the functions their
// versioned names. Work is done at once, unless its stream is being captured.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"
#include "numbers.h"

#define MAX_DEVICES 8
#define FATBIN_MAGIC 0xba55ed50u
#define KB 1024

// A device and its primary context are one.
static struct CUctx_st {
  int sm, code_sm;
  emulator_device_log log;
} devices[MAX_DEVICES];
static int device_count;  // 0 before cuInit

struct CUfunc_st {
  CUfunction next;
  CUmodule module;
  const emu_kernel *kernel;
  int shared_limit;
  const char *name;
};

struct CUmod_st {
  CUmodule next;
  CUcontext context;
  const void *image;
  CUfunction functions;
};

// Also an executable graph.
struct CUgraph_st {
  int count;
  emu_launch launches[8];
};

struct CUstream_st {
  CUcontext context;
  CUgraph capture;
};

static CUmodule modules;
static int captures;
static _Thread_local struct {
  CUcontext contexts[8];
  int depth;
  CUstreamCaptureMode mode;
  char fault[512];
} thread;

static struct function_record {
  const char *name;
  int64_t calls, failing_call;
  CUresult failure;
} records[64];

static struct function_record *record_of(const char *name) {
  struct function_record *r = records;
  while (r->name && strcmp(r->name, name) != 0) r++;
  r->name = name;
  return r;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void unlock(const int *unused) { (void)unused, pthread_mutex_unlock(&mutex); }
#define LOCK __attribute__((cleanup(unlock), unused)) const int locked = pthread_mutex_lock(&mutex)

// What a driver function needs. SET_UP is refused during a capture, unless the mode is relaxed:
// the documentation does not list the unsafe calls, so this takes the strict reading.
enum needs { NOTHING, INIT, CONTEXT, SET_UP };

static CUcontext current(void) { return thread.depth ? thread.contexts[thread.depth - 1] : NULL; }

static CUresult admit(const char *name, enum needs needs) {
  struct function_record *r = record_of(name);
  if (++r->calls == r->failing_call) return r->failure;
  if (needs >= INIT && !device_count) return CUDA_ERROR_NOT_INITIALIZED;
  if (needs >= CONTEXT && !current()) return CUDA_ERROR_INVALID_CONTEXT;
  const bool unsafe = needs == SET_UP && captures && thread.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return unsafe ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

#define ENTER(needs)                                 \
  LOCK;                                              \
  const CUresult admission = admit(__func__, needs); \
  if (admission != CUDA_SUCCESS) return admission
#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error

void emulator_fail(const char *name, int skip, int result) {
  LOCK;
  struct function_record *r = record_of(name);
  r->failing_call = r->calls + skip + 1;
  r->failure = (CUresult)result;
}

int64_t emulator_calls(const char *name) {
  LOCK;
  return record_of(name)->calls;
}

int emulator_count_call(const char *name) {
  LOCK;
  return (int)admit(name, NOTHING);
}

int emulator_current_sm(void) { return current()->sm; }

emulator_device_log emulator_log(int ordinal) {
  LOCK;
  return devices[ordinal].log;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(error)        \
  case CUDA_ERROR_##error: \
    return *name = "CUDA_ERROR_" #error, CUDA_SUCCESS
  switch (error) {
    NAME(INVALID_VALUE);
    NAME(OUT_OF_MEMORY);
    NAME(NOT_INITIALIZED);
    NAME(NO_DEVICE);
    NAME(INVALID_DEVICE);
    NAME(INVALID_IMAGE);
    NAME(INVALID_CONTEXT);
    NAME(NO_BINARY_FOR_GPU);
    NAME(UNSUPPORTED_PTX_VERSION);
    NAME(INVALID_HANDLE);
    NAME(NOT_FOUND);
    NAME(LAUNCH_OUT_OF_RESOURCES);
    NAME(LAUNCH_FAILED);
    NAME(STREAM_CAPTURE_UNSUPPORTED);
    default:
      return *name = NULL, CUDA_ERROR_INVALID_VALUE;
  }
}

// A kernel's fault reaches nearattn_last_error this way.
CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_LAUNCH_FAILED ? thread.fault : "emulated";
  return CUDA_SUCCESS;
}

static const char *setting(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value ? value : otherwise;
}

static int driver_version(void) {
  const int version = (int)strtol(setting("NA_EMULATOR_DRIVER", ""), NULL, 10);
  return version ? version : CUDA_VERSION;
}

CUresult cuDriverGetVersion(int *version) {
  *version = driver_version();
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  ENTER(NOTHING);
  REQUIRE(!flags, INVALID_VALUE);
  if (device_count) return CUDA_SUCCESS;
  char *next = (char *)setting("NA_EMULATOR_DEVICES", "60 75 80");
  for (int sm; device_count < MAX_DEVICES && (sm = (int)strtol(next, &next, 10));) {
    devices[device_count].sm = sm;
    devices[device_count++].code_sm = *next == ':' ? (int)strtol(next + 1, &next, 10) : sm;
  }
  return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(INIT);
  *count = device_count;
  return CUDA_SUCCESS;
}

// A handle differs from its ordinal, so that a caller cannot mix them up.
#define FIRST_HANDLE 100
#define ENTER_DEVICE(handle)                                                                   \
  ENTER(INIT);                                                                                 \
  REQUIRE((handle) >= FIRST_HANDLE && (handle) < FIRST_HANDLE + device_count, INVALID_DEVICE); \
  const CUcontext device = &devices[(handle)-FIRST_HANDLE]

CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
  ENTER_DEVICE(FIRST_HANDLE + ordinal);
  *handle = FIRST_HANDLE + (int)(device - devices);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice handle) {
  ENTER_DEVICE(handle);
  snprintf(name, (size_t)size, "Emulated SM %d", device->sm);
  return CUDA_SUCCESS;
}

static const struct limits {
  int sm, block_kb, sm_kb;  // of shared memory, from this SM on
} limits[] = {{0, 48, 64},    {61, 48, 96},  {70, 96, 96},   {75, 64, 64},
              {80, 163, 164}, {86, 99, 100}, {90, 227, 228}, {120, 99, 100}};

static const struct limits *limits_of(CUcontext device) {
  const struct limits *found = &limits[COUNT(limits) - 1];
  while (found->sm > device->sm) found--;
  return found;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice handle) {
  ENTER_DEVICE(handle);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return *value = device->sm / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return *value = device->sm % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return *value = limits_of(device)->block_kb * KB, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return *value = limits_of(device)->sm_kb * KB, CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice handle) {
  ENTER_DEVICE(handle);
  device->log.has_context = true;
  *context = device;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER(INIT);
  REQUIRE(context && thread.depth < COUNT(thread.contexts), INVALID_CONTEXT);
  thread.contexts[thread.depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  ENTER(CONTEXT);
  *context = thread.contexts[--thread.depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER(INIT);
  *context = current();
  return CUDA_SUCCESS;
}

static int current_ordinal(void) { return (int)(current() - devices); }
static void *pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  ENTER(SET_UP);
  REQUIRE(size, INVALID_VALUE);
  *address = (uintptr_t)allocate_global(current_ordinal(), size);
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER(SET_UP);
  return free_global(pointer(address)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult copy(void *to, const void *from, CUdeviceptr on_device, size_t size) {
  ENTER(SET_UP);
  REQUIRE(is_global(current_ordinal(), pointer(on_device), size), INVALID_VALUE);
  memcpy(to, from, size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return copy(pointer(to), from, to, size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return copy(to, pointer(from), from, size);
}

// The image is only checked for being a fatbin. The device's setting says what code it yields.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER(SET_UP);
  const CUcontext device = current();
  REQUIRE((uintptr_t)image % 8 == 0 && *(const uint32_t *)image == FATBIN_MAGIC, INVALID_IMAGE);
  REQUIRE(driver_version() / 1000 >= CUDA_VERSION / 1000, INVALID_IMAGE);
  REQUIRE(device->code_sm, NO_BINARY_FOR_GPU);
  const bool from_ptx = device->code_sm / 10 != device->sm / 10;
  REQUIRE(!from_ptx || driver_version() >= CUDA_VERSION, UNSUPPORTED_PTX_VERSION);
  *module = zeroed(1, sizeof **module);
  **module = (struct CUmod_st){modules, device, image, NULL};
  modules = *module;
  return CUDA_SUCCESS;
}

static int tier_of(CUcontext device) {
  return device->code_sm >= 80 ? 80 : device->code_sm >= 75 ? 75 : 60;
}

// The last word of a kernel's name says which host library holds it, and is the same in a module.
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(SET_UP);
  REQUIRE(module->context == current(), INVALID_HANDLE);
  const char *word = strrchr(name, '_');
  REQUIRE(word && (!module->functions || !strcmp(word, strrchr(module->functions->name, '_'))),
          NOT_FOUND);
  char path[4096];
  snprintf(path, sizeof path, "%s/emulated_%d%s.so", MODULE_FOLDER, tier_of(current()), word);
  void *library = dlopen(path, RTLD_NOW);
  const emu_kernel *kernel = library ? dlsym(library, name) : NULL;
  REQUIRE(kernel, NOT_FOUND);
  *function = zeroed(1, sizeof **function);
  **function = (struct CUfunc_st){module->functions, module, kernel, 48 * KB, strdup(name)};
  module->functions = *function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  ENTER(SET_UP);
  const CUcontext device = function->module->context;
  if (attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION) return *value = device->code_sm, CUDA_SUCCESS;
  if (attribute == CU_FUNC_ATTRIBUTE_BINARY_VERSION) return *value = device->sm, CUDA_SUCCESS;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(SET_UP);
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
  REQUIRE(value <= limits_of(function->module->context)->block_kb * KB, INVALID_VALUE);
  function->shared_limit = value;
  return CUDA_SUCCESS;
}

static CUresult execute(const emu_launch *launch, CUstream stream) {
  emulator_device_log *log = &devices[launch->device].log;
  log->launches++;
  log->stream = stream;
  const char *text = run_launch(launch);
  if (text) snprintf(thread.fault, sizeof thread.fault, "%s", text);
  return text ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

static bool is_created(CUstream stream) { return stream > CU_STREAM_PER_THREAD; }

// Only 1D grids and blocks of whole warps.
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER(CONTEXT);
  const CUcontext device = current();
  REQUIRE(function->module->context == device, INVALID_HANDLE);
  REQUIRE(!is_created(stream) || stream->context == device, INVALID_HANDLE);
  REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !extra, INVALID_VALUE);
  REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX, INVALID_VALUE);
  REQUIRE(block_x >= WARP && block_x <= MAX_THREADS && block_x % WARP == 0, INVALID_VALUE);
  REQUIRE(block_x <= (unsigned)function->kernel->max_threads, INVALID_VALUE);
  REQUIRE(shared_bytes <= (unsigned)function->shared_limit, INVALID_VALUE);
  emu_launch launch = {function->name,
                       function->kernel,
                       current_ordinal(),
                       (int)grid_x,
                       (int)block_x,
                       (int)shared_bytes,
                       ""};
  memcpy(launch.parameter, parameters[0], function->kernel->parameter_size);
  device->log.image = function->module->image;
  device->log.tier = tier_of(device);
  const CUgraph graph = is_created(stream) ? stream->capture : NULL;
  if (!graph) return execute(&launch, stream);
  REQUIRE(graph->count < COUNT(graph->launches), OUT_OF_MEMORY);
  graph->launches[graph->count++] = launch;
  return CUDA_SUCCESS;
}

int emulator_launch(const emu_kernel *kernel, void *parameter, void *stream) {
  struct CUmod_st module = {.context = current()};
  struct CUfunc_st function = {.module = &module, .kernel = kernel, .name = "cuBLAS"};
  return (int)cuLaunchKernel(&function, 1, 1, 1, WARP, 1, 1, 0, stream, &parameter, NULL);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(CONTEXT);
  (void)flags;
  *stream = zeroed(1, sizeof **stream);
  (*stream)->context = current();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return free(stream), CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(CONTEXT);
  REQUIRE(!is_created(stream) || !stream->capture, STREAM_CAPTURE_UNSUPPORTED);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  ENTER(INIT);
  const CUstreamCaptureMode previous = thread.mode;
  thread.mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  const bool capturing = is_created(stream) && stream->capture;
  *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(CONTEXT);
  REQUIRE(is_created(stream) && mode == CU_STREAM_CAPTURE_MODE_GLOBAL, INVALID_VALUE);
  stream->capture = aligned_alloc(_Alignof(struct CUgraph_st), sizeof *stream->capture);
  REQUIRE(stream->capture, OUT_OF_MEMORY);
  stream->capture->count = 0;
  captures++;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER(CONTEXT);
  *graph = stream->capture;
  stream->capture = NULL;
  captures--;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  (void)flags;
  *executable = (CUgraphExec)graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER(CONTEXT);
  const CUgraph graph = (CUgraph)executable;
  CUresult result = CUDA_SUCCESS;
  for (int i = 0; i < graph->count && !result; i++) result = execute(&graph->launches[i], stream);
  return result;
}

CUresult cuGraphDestroy(CUgraph graph) { return free(graph), CUDA_SUCCESS; }
