// The part of CANN that manages devices, memory and handles. Kernels are passed on to launch.py.
// Parameters that are not needed are left off the end, which the C calling conventions allow.
#include <Python.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, MAX_RANK = 16, BAD_DEVICE = 107001, NO_CONTEXT = 107002, NO_MEMORY = 207001, INTERNAL = 500000 };
static const size_t MEMORY = 4ul << 30;

// launch.py writes these two.
char standin_message[1024];
int standin_stream_error;

static int finalized;
static __thread int device = -1;

// Devices

int aclFinalize(void) { finalized = 1; return 0; }
int aclrtGetDeviceCount(uint32_t *count) { *count = DEVICES; return 0; }
int aclrtGetDevice(int *index) { return device < 0 ? NO_CONTEXT : (*index = device, 0); }
int aclrtSetDevice(int index) { return index < 0 || index >= DEVICES ? BAD_DEVICE : (device = index, 0); }
int aclrtGetCurrentContext(intptr_t *context) { return device < 0 ? NO_CONTEXT : (*context = device + 1, 0); }
int aclrtSetCurrentContext(intptr_t context) { return aclrtSetDevice(context - 1); }
int aclGetDeviceCapability(int index, int kind, int64_t *value) { *value = 20; return 0; }
const char *aclrtGetSocName(void) { return getenv("STANDIN_CHIP") ?: "Ascend910B3"; }
int aclsysGetVersionStr(const char *part, char *version) { strcpy(version, "8.5.0"); return 0; }
int aclsysGetCANNVersion(int part, char *version) { return aclsysGetVersionStr("", version); }

const char *aclGetRecentErrMsg(void) {
  static __thread char taken[sizeof standin_message];
  strcpy(taken, standin_message);
  standin_message[0] = 0;
  return taken;
}

static char options[64][256];
int aclSetCompileopt(int option, const char *value) { snprintf(options[option], sizeof *options, "%s", value); return 0; }
size_t aclGetCompileoptSize(int option) { return sizeof *options; }
int aclGetCompileopt(int option, char *value) { strcpy(value, *options[option] ? options[option] : "disable"); return 0; }

// Memory

static int allocate(void **memory, size_t size) { return size > MEMORY || posix_memalign(memory, 512, size) ? NO_MEMORY : 0; }
static int release(void *memory) { free(memory); return 0; }
static int copy(void *to, size_t room, const void *from, size_t size) { memmove(to, from, size); return 0; }
static int fill(void *to, size_t room, int byte, size_t size) { memset(to, byte, size); return 0; }

#define ALIAS(name, target) extern __typeof(target) name __attribute__((alias(#target)));
ALIAS(aclrtMalloc, allocate) ALIAS(aclrtMallocAlign32, allocate)
ALIAS(aclrtMallocHost, allocate) ALIAS(aclrtMallocHostWithCfg, allocate)
ALIAS(aclrtFree, release) ALIAS(aclrtFreeHost, release)
ALIAS(aclrtMemcpy, copy) ALIAS(aclrtMemcpyAsync, copy) ALIAS(aclrtMemcpyAsyncWithCondition, copy)
ALIAS(aclrtMemset, fill) ALIAS(aclrtMemsetAsync, fill)
int aclrtGetMemInfo(int kind, size_t *available, size_t *total) { *available = *total = MEMORY; return 0; }
int aclrtPointerGetAttributes(void *memory, int *location) { location[0] = location[1] = 0; return 0; }

// Streams and events. Work is done when it is launched, so the only asynchrony is torch_npu's own task queue.

static int create(void **handle) { *handle = malloc(1); return 0; }
static int synchronize(void) { return standin_stream_error; }
ALIAS(aclrtCreateStream, create) ALIAS(aclrtCreateStreamWithConfig, create)
ALIAS(aclrtCreateEventWithFlag, create) ALIAS(aclrtCreateEventExWithFlag, create)
ALIAS(aclrtSynchronizeDevice, synchronize) ALIAS(aclrtSynchronizeDeviceWithTimeout, synchronize)
ALIAS(aclrtSynchronizeStream, synchronize) ALIAS(aclrtSynchronizeStreamWithTimeout, synchronize)
int aclrtQueryEventStatus(void *event, int *recorded) { *recorded = 1; return 0; }
int aclrtQueryEventWaitStatus(void *event, int *pending) { *pending = 0; return 0; }
int aclrtStreamQuery(void *stream, int *pending) { *pending = 0; return 0; }
int aclmdlRICaptureGetInfo(void *stream, int *capturing) { *capturing = 0; return 0; }

// Handles, laid out as in handles.py

typedef struct {
  int64_t dtype, rank, offset, shape[MAX_RANK], strides[MAX_RANK];
  void *data;
} Tensor;

Tensor *aclCreateTensor(const int64_t *shape, uint64_t rank, int dtype, const int64_t *strides, int64_t offset,
                        int format, const int64_t *storage_shape, uint64_t storage_rank, void *data) {
  Tensor *tensor = malloc(sizeof *tensor);
  *tensor = (Tensor){dtype, rank, offset, .data = data};
  memcpy(tensor->shape, shape, rank * sizeof *shape);
  memcpy(tensor->strides, strides, rank * sizeof *strides);
  return tensor;
}

int aclGetViewShape(const Tensor *tensor, int64_t **shape, uint64_t *rank) {
  *rank = tensor->rank;
  *shape = memcpy(malloc(sizeof tensor->shape), tensor->shape, sizeof tensor->shape);
  return 0;
}

// It describes a dense tensor, whose data comes apart from it.
Tensor *aclCreateTensorDesc(int dtype, int rank, const int64_t *shape) {
  int64_t strides[MAX_RANK], stride = 1;
  for (int dim = rank - 1; dim >= 0; stride *= shape[dim--]) strides[dim] = stride;
  return aclCreateTensor(shape, rank, dtype, strides, 0, 0, NULL, 0, NULL);
}

typedef struct {
  int64_t tag;  // an array's length, or a scalar's dtype
  char bytes[];
} Values;

static Values *values(int64_t tag, const void *bytes, size_t size) {
  Values *made = malloc(sizeof *made + size);
  made->tag = tag;
  memcpy(made->bytes, bytes, size);
  return made;
}

static Values *words(const void *items, uint64_t count) { return values(count, items, 8 * count); }
ALIAS(aclCreateIntArray, words) ALIAS(aclCreateTensorList, words) ALIAS(aclCreateScalarList, words)
Values *aclCreateFloatArray(const float *items, uint64_t count) { return values(count, items, sizeof *items * count); }
Values *aclCreateBoolArray(const char *items, uint64_t count) { return values(count, items, count); }
Values *aclCreateScalar(const void *value, int dtype) { return values(dtype, value, 16); }
Values *aclCreateDataBuffer(void *data) { return words(&data, 1); }
ALIAS(aclDestroyTensor, release) ALIAS(aclDestroyTensorDesc, release) ALIAS(aclDestroyDataBuffer, release)
ALIAS(aclDestroyScalar, release) ALIAS(aclDestroyIntArray, release) ALIAS(aclDestroyFloatArray, release)
ALIAS(aclDestroyBoolArray, release) ALIAS(aclDestroyTensorList, release) ALIAS(aclDestroyScalarList, release)

// The attributes of an aclop are kept as text: "name=number;" for each.

enum { ATTRIBUTES = 4096 };
#define APPEND(text, ...) (snprintf(text + strlen(text), ATTRIBUTES - strlen(text), __VA_ARGS__), 0)
char *aclopCreateAttr(void) { return calloc(1, ATTRIBUTES); }
ALIAS(aclopDestroyAttr, release)
int aclopSetAttrBool(char *text, const char *name, uint8_t value) { return APPEND(text, "%s=%d;", name, value); }
int aclopSetAttrInt(char *text, const char *name, int64_t value) { return APPEND(text, "%s=%ld;", name, value); }
int aclopSetAttrFloat(char *text, const char *name, float value) { return APPEND(text, "%s=%.9g;", name, value); }

// Kernels

static int call(const char *function, const char *kernel, const void *integers, const void *floats) {
  if (finalized) {
    fprintf(stderr, "CANN stand-in: %s was launched after aclFinalize\n", kernel);
    return NO_CONTEXT;
  }
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *module = PyImport_ImportModule("standin.launch");
  PyObject *result = module ? PyObject_CallMethod(module, function, "sKK", kernel, integers, floats) : NULL;
  int code = result ? PyLong_AsLong(result) : (PyErr_Print(), INTERNAL);
  Py_XDECREF(result);
  Py_XDECREF(module);
  PyGILState_Release(lock);
  return code;
}

int aclopCompileAndExecute(const char *kernel, int inputs, void *input_descs, void *input_buffers, int outputs,
                           void *output_descs, void *output_buffers, char *attributes) {
  void *arguments[] = {(void *)(intptr_t)inputs,  input_descs,  input_buffers,
                       (void *)(intptr_t)outputs, output_descs, output_buffers, attributes};
  return call("run_aclop", kernel, arguments, NULL);
}
ALIAS(aclopCompileAndExecuteV2, aclopCompileAndExecute)

// Integers and pointers travel apart from floats, so one signature receives the arguments of any kernel.
#define SIXTEEN(x) x(0), x(1), x(2), x(3), x(4), x(5), x(6), x(7), x(8), x(9), x(10), x(11), x(12), x(13), x(14), x(15)
#define PARAMETER(n) uint64_t i##n
#define ARGUMENT(n) i##n
#define ACLNN(name)                                                                  \
  int aclnn##name##GetWorkspaceSize(SIXTEEN(PARAMETER), double f0, double f1) {      \
    return call("plan", #name, (uint64_t[]){SIXTEEN(ARGUMENT)}, (double[]){f0, f1}); \
  }                                                                                  \
  int aclnn##name(void *workspace, uint64_t size, void *executor) { return call("run", #name, executor, NULL); }
#define SUCCEEDS(name) int name(void) { return 0; }

#include "symbols.h"  // written by build.py, from what this torch_npu asks for
