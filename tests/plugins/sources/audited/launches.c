/* Kernels, the engine, and capture, which keeps each launch's arguments to launch it again. */
#include <stdlib.h>
#include <string.h>

#include "audited.h"
#include "funcs/engine.h"
#include "funcs/launch.h"

#define MOST_OPERANDS 4
#define MOST_LAUNCHES 32

typedef struct Report {
  Command command;
  uint64_t call_id;
  FrCode code;
} Report;

static void run_report(Command* self) {
  const Report* report = (const Report*)self;
  npu_runtime->report_failure(report->call_id, report->code, "injected fault");
}

static void use_all(const FrCall* call, const FrTensor* const* tensors, int32_t count) {
  for (int32_t index = 0; index < count; ++index) {
    if (tensors[index] == NULL) continue; /* An optional input. */
    use(ledger_of(call->device), BUFFER, tensors[index]->buffer, call->stream);
  }
}

/* Queues a kernel, or else a program, unless it is to fail later. */
static FrCode submit(FrKernelFn kernel, FrProgram* program, const FrCall* call, FrError* error) {
  Ledger* ledger = ledger_of(call->device);
  const char* name = kernel != NULL ? "launch" : "run";
  ledger->has_cache = 1;
  use_all(call, call->inputs, call->input_count);
  use_all(call, call->outputs, call->output_count);
  if (fails_later(ledger, name, BY_POLL)) return FR_OK;
  if (fails_later(ledger, name, BY_REPORT)) {
    Report* report = malloc(sizeof *report);
    if (report == NULL) return npu_no_host_memory(error);
    *report = (Report){{run_report, NULL}, call->id, ledger->code};
    npu_enqueue(call->stream, &report->command);
    return FR_OK;
  }
  FrCall inner = *call;
  inner.device = npu_device;
  inner.stream = stream_for(call->stream);
  const FrCode code =
      kernel != NULL ? kernel(&inner, error) : npu_engine.run(program, &inner, error);
  return finish(call->stream, code, error);
}

/* ---- Capture ---- */

typedef struct Launch {
  FrKernelFn kernel;
  FrCall call;
  int64_t attrs[FR_MAX_ATTRS_SIZE / 8];
  const FrTensor* operands[MOST_OPERANDS];
  FrTensor tensors[MOST_OPERANDS];
  int64_t shapes[MOST_OPERANDS][FR_MAX_RANK], strides[MOST_OPERANDS][FR_MAX_RANK];
} Launch;

struct FrRecording {
  int count;
  Launch launches[MOST_LAUNCHES];
};

static FrRecording* unfinished; /* It also stands for the stream that records. */

static int is_recorded(const FrCall* call) {
  return unfinished != NULL && call->stream == (FrStream*)unfinished;
}

static FrCode record(FrKernelFn kernel, const FrCall* call, FrError* error) {
  const int32_t count = call->input_count + call->output_count;
  if (unfinished->count == MOST_LAUNCHES || count > MOST_OPERANDS) {
    return fr_fail(error, FR_UNSUPPORTED, "too much to record");
  }
  Launch* launch = &unfinished->launches[unfinished->count++];
  for (int32_t i = 0; i < count; ++i) {
    FrTensor tensor =
        *(i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count]);
    const size_t size = (size_t)tensor.rank * sizeof(int64_t);
    tensor.shape = memcpy(launch->shapes[i], tensor.shape, size);
    tensor.strides = memcpy(launch->strides[i], tensor.strides, size);
    launch->tensors[i] = tensor;
    launch->operands[i] = &launch->tensors[i];
  }
  launch->kernel = kernel;
  launch->call = *call;
  launch->call.inputs = launch->operands;
  launch->call.outputs = launch->operands + call->input_count;
  launch->call.attrs = memcpy(launch->attrs, call->attrs, sizeof launch->attrs);
  return FR_OK;
}

static FrCode begin(FrDevice* device, FrStream** stream, FrError* error) {
  const FrCode code = enter(ledger_of(device), "begin", error);
  if (code != FR_OK) return code;
  unfinished = calloc(1, sizeof *unfinished);
  if (unfinished == NULL) return npu_no_host_memory(error);
  hold(ledger_of(device), RECORDING, (uintptr_t)unfinished);
  *stream = (FrStream*)unfinished;
  return FR_OK;
}

static void destroy_recording(FrDevice* device, FrRecording* recording) {
  give_back(ledger_of(device), RECORDING, (uintptr_t)recording);
  free(recording);
}

static FrCode end(FrDevice* device, FrStream* stream, FrRecording** recording, FrError* error) {
  const FrCode code = enter(ledger_of(device), "end", error);
  if (code == FR_OK && recording != NULL) {
    *recording = (FrRecording*)stream;
  } else {
    destroy_recording(device, (FrRecording*)stream);
  }
  unfinished = NULL;
  return code;
}

static FrCode replay(FrDevice* device, FrStream* stream, FrRecording* recording, uint64_t first_id,
                     FrError* error) {
  FrCode code = enter(ledger_of(device), "replay", error);
  if (code == FR_OK) use(ledger_of(device), RECORDING, (uintptr_t)recording, stream);
  for (int index = 0; code == FR_OK && index < recording->count; ++index) {
    FrCall call = recording->launches[index].call;
    call.stream = stream;
    call.id += first_id;
    code = submit(recording->launches[index].kernel, NULL, &call, error);
  }
  return code;
}

const FrCapture audited_capture = {FR_CAPTURE_SIZE, begin, end, replay, destroy_recording};

/* ---- Kernels ---- */

static FrCode launch(FrKernelFn kernel, const FrCall* call, FrError* error) {
  const int records = is_recorded(call);
  const FrCode code = enter(ledger_of(call->device), records ? "record" : "launch", error);
  if (code != FR_OK) return code;
  return records ? record(kernel, call, error) : submit(kernel, NULL, call, error);
}

/* A call does not say which kernel it is for, so each gets a function of its own: 00 to 077. */
static FrKernelFn kernels[64];
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define FOUR_EIGHTS(X, a, b, c, d) EIGHT(X, a) EIGHT(X, b) EIGHT(X, c) EIGHT(X, d)
#define EACH_SLOT(X) FOUR_EIGHTS(X, 00, 01, 02, 03) FOUR_EIGHTS(X, 04, 05, 06, 07)
#define DEFINE_PROXY(slot)                                         \
  static FrCode proxy_##slot(const FrCall* call, FrError* error) { \
    return launch(kernels[slot], call, error);                     \
  }
#define NAME_PROXY(slot) proxy_##slot,
EACH_SLOT(DEFINE_PROXY)
static const FrKernelFn proxies[] = {EACH_SLOT(NAME_PROXY)};

typedef struct ProxyRegistry {
  FrRegistry base;
  FrRegistry* runtimes;
  size_t count;
} ProxyRegistry;

/* If AUDITED_COPY_LIMIT is set, a copy of more elements than that is declined. */
static int64_t copy_limit;

static int32_t is_within_limit(const FrCall* call) {
  return fr_tensor_count(call->outputs[0]) <= copy_limit;
}

static void add_proxy(FrRegistry* base, const FrKernel* kernel) {
  ProxyRegistry* registry = (ProxyRegistry*)base;
  if (registry->count == sizeof kernels / sizeof *kernels) abort();
  FrKernel proxy = *kernel;
  kernels[registry->count] = kernel->launch;
  proxy.launch = proxies[registry->count++];
  const char* limit = getenv("AUDITED_COPY_LIMIT");
  if (limit != NULL && strcmp(kernel->op, "copy") == 0) {
    copy_limit = strtoll(limit, NULL, 10);
    proxy.supports = is_within_limit;
  }
  registry->runtimes->add(registry->runtimes, &proxy);
}

void register_kernels(FrRegistry* registry) {
  ProxyRegistry proxy = {{FR_REGISTRY_SIZE, add_proxy}, registry, 0};
  npu->register_kernels(&proxy.base);
}

/* ---- The engine ---- */

/* It fails last, when it has asked the runtime for memory. */
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  FrGraph inner = *graph;
  inner.device = npu_device;
  FrCode code = npu_engine.compile(&inner, program, error);
  if (code != FR_OK) return code;
  code = enter(ledger_of(graph->device), "compile", error);
  if (code == FR_OK) {
    hold(ledger_of(graph->device), PROGRAM, (uintptr_t)*program);
  } else {
    npu_engine.destroy(npu_device, *program);
  }
  return code;
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  if (is_recorded(call)) return fr_fail(error, FR_UNSUPPORTED, "programs are not recorded");
  const FrCode code = enter(ledger_of(call->device), "run", error);
  if (code != FR_OK) return code;
  use(ledger_of(call->device), PROGRAM, (uintptr_t)program, call->stream);
  return submit(NULL, program, call, error);
}

static void destroy_program(FrDevice* device, FrProgram* program) {
  give_back(ledger_of(device), PROGRAM, (uintptr_t)program);
  npu_engine.destroy(npu_device, program);
}

/* The simulator's engine needs no groups. */
static FrCode select_groups(const FrGraph* graph, FrError* error) {
  return enter(ledger_of(graph->device), "select", error);
}

const FrEngine* audited_engine(void) {
  static FrEngine engine;
  engine = npu_engine;
  engine.select = select_groups;
  engine.compile = compile;
  engine.run = run;
  engine.destroy = destroy_program;
  return &engine;
}
