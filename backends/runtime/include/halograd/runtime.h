/* The C API of halograd's runtime. A generated header adds typed functions for its own entry points.
 *
 * No function aborts or throws. An instance is for one thread at a time, except as the source of
 * halograd_copy_weights; different instances are independent. Paths are UTF-8. */
#ifndef HALOGRAD_RUNTIME_H
#define HALOGRAD_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The result of a call. Errors are negative, and halograd_error gives their message. */
typedef enum halograd_status {
  HALOGRAD_OK = 0,
  HALOGRAD_SKIPPED = 1, /* not an error: the guard against non-finite values left this batch out */
  HALOGRAD_INVALID_ARGUMENT = -1,
  HALOGRAD_OUT_OF_MEMORY = -2,
  HALOGRAD_BAD_INDEX = -3, /* an id or label is out of range; no tensor has changed */
  /* A loss, an update or a tensor about to be saved. Only a bad update has changed tensors; load a checkpoint then. */
  HALOGRAD_NOT_FINITE = -4,
  HALOGRAD_BAD_FILE = -5,
  HALOGRAD_INCOMPATIBLE = -6, /* the code is for another processor or runtime, or a job's ranks disagree */
  HALOGRAD_SYSTEM_ERROR = -7,
  HALOGRAD_NO_DEVICE = -8,   /* there is no driver, or it finds no such GPU */
  HALOGRAD_DEVICE_ERROR = -9 /* a call of the driver failed */
} halograd_status;

/* The type of a tensor's elements. A bool takes one byte. C has no 16-bit floats, so those are passed as uint16_t. */
typedef enum halograd_type {
  HALOGRAD_BOOL,
  HALOGRAD_U8,
  HALOGRAD_I8,
  HALOGRAD_I32,
  HALOGRAD_U32,
  HALOGRAD_I64,
  HALOGRAD_F16,
  HALOGRAD_BF16,
  HALOGRAD_F32,
  HALOGRAD_F64
} halograd_type;

/* What a stored tensor is for. */
typedef enum halograd_role {
  HALOGRAD_PARAMETER,
  HALOGRAD_STATE,
  HALOGRAD_PROGRESS, /* optimizer state, counters and metrics */
  HALOGRAD_SCALAR,
  HALOGRAD_CONSTANT
} halograd_role;

/* An input, an output or a stored tensor. With `batched`, shape[0] is the size for a full batch. A named axis has its
 * capacity. */
typedef struct halograd_tensor_info {
  const char* name;
  halograd_type type;
  int rank;
  const int64_t* shape;
  int batched;
  halograd_role role; /* of a stored tensor */
} halograd_tensor_info;

/* An input or an output of an entry point. An axis may be a multiple of a named one: `named_axes` has that one's
 * position in the entry point's `axes`, or else -1, for each axis. */
typedef struct halograd_argument_info {
  halograd_tensor_info tensor;
  const int64_t* named_axes;
} halograd_argument_info;

/* A named axis, to which each call gives a length from 1 to `capacity`. */
typedef struct halograd_axis_info {
  const char* name;
  int64_t capacity;
} halograd_axis_info;

/* An entry point, under the name that the step gave it, such as "train". Lists are in the order of a call's. */
typedef struct halograd_entry_info {
  const char* name;
  int64_t batch; /* the most examples of a call; 0 if it takes none */
  int input_count;
  const halograd_argument_info* inputs;
  int output_count;
  const halograd_argument_info* outputs;
  int axis_count;
  const halograd_axis_info* axes;
} halograd_entry_info;

/* A program is a compiled step; the library NAME exports one as NAME_program. An instance is one copy of its variables,
 * with the memory and threads to run it. */
typedef struct halograd_program halograd_program;
typedef struct halograd_instance halograd_instance;

/* The sizes in bytes of an instance's three blocks of memory. Large frozen weights that come with the library are in
 * none of them: all instances share one read-only copy. */
typedef struct halograd_memory {
  size_t weights;   /* parameters, state, scalars and constants */
  size_t progress;  /* optimizer state, counters and metrics */
  size_t workspace; /* holds nothing between calls, so instances that take turns may share one */
} halograd_memory;

/* How the processes of a data-parallel job reach one another. halograd/mpi.h has one for MPI. Every rank calls these in
 * the same order. They return 0, or else an error code. */
typedef struct halograd_ranks {
  int rank;
  int count;
  void* context;
  /* Begins to replace `values` with their sums over the ranks, which must be the same bits on each. */
  int (*start_sum)(void* context, float* values, int count);
  /* Lets the sums that have begun go on; with `wait`, until all are done. */
  int (*advance_sums)(void* context, int wait);
  /* Gives every rank the `sizes[r]` bytes of each rank r, at `all + offsets[r]`. */
  int (*gather)(void* context, const void* own, void* all, const int* sizes, const int* offsets);
} halograd_ranks;

/* A pool of the app's threads. `submit` must have it call `task(argument)` once, need not wait for that, and must not
 * throw. A task works until the instance's current call ends. One that starts late does nothing, even if the instance
 * has been destroyed. */
typedef struct halograd_pool {
  void (*submit)(void* context, void (*task)(void* argument), void* argument);
  void* context;
} halograd_pool;

/* How to create an instance. All zeros gives the defaults. */
typedef struct halograd_options {
  int threads;   /* 0 means one for each core */
  uint64_t seed; /* for the first weights and for random draws */
  /* Blocks of the sizes that halograd_memory_needed gives, aligned to 64 bytes. Null ones are allocated.
   * For CUDA they are device memory. */
  void* weights;
  void* progress;
  void* workspace;
  /* The next three are for GPUs. */
  int device;         /* the GPU's number */
  void* stream;       /* a CUstream or cudaStream_t of the device's primary context; null is the default stream */
  int plain_launches; /* if not 0, kernels are launched one by one and not as a CUDA graph */
  /* For a library compiled with --ranks. It must outlive the instance. */
  const halograd_ranks* ranks;
  /* For a library whose weights are in the file NAME.weights: its path. Null looks beside the app's program, beside the
   * shared library, and then where halograd compile wrote it. */
  const char* weights_file;
  /* If it has a `submit`, the instance starts no threads. Each call gives it up to `threads` - 1 tasks. */
  halograd_pool pool;
} halograd_options;

/* The memory that an instance with this many threads needs, for an app that supplies the blocks itself. */
halograd_memory halograd_memory_needed(const halograd_program* program, int threads);
/* Creates an instance with its first weights. `options` may be null. On failure `*instance` is null. */
halograd_status halograd_create(const halograd_program* program, const halograd_options* options,
                                halograd_instance** instance);
/* Frees the instance, and those of its blocks that halograd allocated. */
void halograd_destroy(halograd_instance* instance);

/* The message of the instance's last failed call. With null, that of this thread's last failed halograd_create. */
const char* halograd_error(const halograd_instance* instance);

/* The Halide target of the code that the instance runs, which matters if its library holds several. */
const char* halograd_target(const halograd_instance* instance);

/* Runs an entry point of the instance's program, by number. Inputs and outputs are row-major, with `examples` rows if
 * they are batched. `outputs`, or any one of them, may be null. It allocates nothing.
 *
 * For CUDA, any input or output may be device memory. On a GPU, a call waits only if an output goes to the host, or
 * for the length of a loop that the step computes. */
halograd_status halograd_run(halograd_instance* instance, const halograd_program* program, int entry,
                             const void* const* inputs, int64_t examples, void* const* outputs);
/* The same for an entry point with named axes, which halograd_run gives their full lengths. `lengths` has one for each,
 * in the order in which the step declares them. Inputs and outputs are row-major at those lengths, with no gaps. */
halograd_status halograd_run_at(halograd_instance* instance, const halograd_program* program, int entry,
                                const void* const* inputs, int64_t examples, const int64_t* lengths,
                                void* const* outputs);
/* Describes the entry point at a position from 0, or returns null past the end. */
const halograd_entry_info* halograd_entry_at(const halograd_instance* instance, int position);
/* Describes the entry point of this name, or returns null if there is none. */
const halograd_entry_info* halograd_find_entry(const halograd_instance* instance, const char* name);
/* Like halograd_run_at, for the entry point of this name. Null `lengths` means the capacities. */
halograd_status halograd_call(halograd_instance* instance, const char* name, const void* const* inputs,
                              int64_t examples, const int64_t* lengths, void* const* outputs);
/* Waits for the calls that a GPU has only queued. It returns their first failure, or HALOGRAD_SKIPPED if the last one
 * was skipped. The calls after a failed one do nothing until the failure has been reported: here, by a call that waits,
 * or by getting, saving or loading tensors. On a CPU every call has ended already. */
halograd_status halograd_wait(halograd_instance* instance);

/* The number of stored tensors: parameters, state, optimizer state, scalars and constants. */
int halograd_tensor_count(const halograd_instance* instance);
/* Describes the stored tensor at a position from 0, or returns null past the end. */
const halograd_tensor_info* halograd_tensor_at(const halograd_instance* instance, int position);
/* Describes the stored tensor of this name, or returns null if there is none. */
const halograd_tensor_info* halograd_find_tensor(const halograd_instance* instance, const char* name);
/* Copy a stored tensor out and in. Values are row-major in the declared shape, whatever layout the kernels use. `type`
 * and the number of elements `count` must be the tensor's own, except that floats convert to one another. */
halograd_status halograd_get(halograd_instance* instance, const char* name, halograd_type type, void* values,
                             size_t count);
halograd_status halograd_set(halograd_instance* instance, const char* name, halograd_type type, const void* values,
                             size_t count);
/* Sets the scalar "learning_rate". */
halograd_status halograd_set_learning_rate(halograd_instance* instance, float rate);

/* Keeps a text that is saved and loaded with the tensors, such as the position in the data. */
halograd_status halograd_set_note(halograd_instance* instance, const char* key, const char* text);
/* The note with this key, or null if there is none. */
const char* halograd_note(const halograd_instance* instance, const char* key);

/* Writes a checkpoint: every tensor and note, as safetensors. The file is replaced atomically. Of a job's ranks, only
 * the first writes. */
halograd_status halograd_save(halograd_instance* instance, const char* path);
/* What halograd_save_part leaves out or alters. These combine with |. */
typedef enum halograd_saving {
  /* No frozen weights that came from the library or from a whole file, but their digests. Loading checks those. */
  HALOGRAD_ONLY_CHANGED = 1,
  HALOGRAD_ONLY_WEIGHTS = 2, /* no optimizer state, counters or metrics */
  HALOGRAD_MERGED = 4        /* adapters are added into their matrices, and left out */
} halograd_saving;
/* Like halograd_save, with a combination of halograd_saving. */
halograd_status halograd_save_part(halograd_instance* instance, const char* path, int saving);
/* Writes the adapters of add_lora into a folder as PEFT does, with any other weights that changed. halograd_load reads
 * such a folder. */
halograd_status halograd_save_adapter(halograd_instance* instance, const char* folder);
/* Reads a checkpoint, with its optimizer state and counters. It must have every parameter, state and constant, and no
 * unknown name, except that it may lack adapters, and the base that it was saved over. On failure nothing has changed.
 * The path may also be the .json index of a file in shards, or a Hugging Face folder of a model or an adapter. */
halograd_status halograd_load(halograd_instance* instance, const char* path);
/* Loads the names that match, and fails if no weight does. halograd_load_report then lists the missing and the
 * unexpected ones. */
halograd_status halograd_load_partial(halograd_instance* instance, const char* path);
const char* halograd_load_report(const halograd_instance* instance);
/* The files and rules of halograd_load_files. Each list ends with null, or is null. Patterns are regular expressions in
 * ECMAScript's syntax. */
typedef struct halograd_loading {
  const char* const* paths; /* a later file's tensor replaces an earlier one's */
  /* Pairs of a pattern and its replacement, which may use $1. Each in turn rewrites the first match in a file's name.
   */
  const char* const* renames;
  const char* const* skips; /* tensors whose whole new names match are not read, and need not be in the files */
  int partial;              /* as for halograd_load_partial */
} halograd_loading;
/* Loads several files as one. */
halograd_status halograd_load_files(halograd_instance* instance, const halograd_loading* loading);

/* Copies the weights as they stand between two calls of `source`, which may be training on another thread.
 * Both are instances of one program. */
halograd_status halograd_copy_weights(halograd_instance* destination, halograd_instance* source);

#ifdef __cplusplus
}
#endif
#endif
