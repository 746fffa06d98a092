/* The tables that describe a compiled step to the runtime. Only generated code needs this header. */
#ifndef HALOGRAD_PROGRAM_TABLE_H
#define HALOGRAD_PROGRAM_TABLE_H

#include "halograd/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Changes with the layout or meaning of anything below. */
enum { HALOGRAD_TABLE_VERSION = 10 };
enum { HALOGRAD_MOST_PLACES_IN_FUSION_GROUP = 64 }; /* of one action */

/* Does tasks `begin` up to `end` on the calling thread. `scratch` is that thread's own. Returns 1 if it stored NaN
 * or infinity in a tensor that must stay finite, and otherwise 0. */
typedef int (*halograd_stage)(void* const* buffers, void* scratch, int32_t begin, int32_t end);

typedef enum halograd_block {
  HALOGRAD_IN_WEIGHTS,
  HALOGRAD_IN_PROGRESS,
  HALOGRAD_IN_WORKSPACE,
  HALOGRAD_IN_FROZEN,  /* read-only, and shared by instances */
  HALOGRAD_IN_INPUT,   /* the offset is the input's number */
  HALOGRAD_IN_LITERAL, /* the offset is the literal's number */
  HALOGRAD_IN_SCRATCH  /* of the thread that has the slice */
} halograd_block;

typedef struct halograd_place {
  halograd_block block;
  int64_t offset;
  int64_t bytes;
  int64_t step;     /* in a fusion group, the bytes from one slice's place to the next */
  int is_read_only; /* by the action that has it, so that a GPU may run other readers meanwhile */
} halograd_place;

/* Element (i0, i1, ...) is at the sum of i * stride, except that an axis with `block` > 0 contributes
 * i / block * stride + i % block. */
typedef struct halograd_axis_layout {
  int64_t stride;
  int64_t block;
} halograd_axis_layout;

/* The frozen type of an f32 parameter. */
typedef enum halograd_coding {
  HALOGRAD_PLAIN,
  HALOGRAD_AS_BF16,
  HALOGRAD_AS_F16,
  HALOGRAD_AS_INT8,
  HALOGRAD_AS_INT4
} halograd_coding;

typedef struct halograd_stored_tensor {
  halograd_tensor_info info;
  halograd_place place;
  const halograd_axis_layout* layout;
  /* The first value has all elements row-major, one for all, or none for zeros. A tensor in the frozen block is there
   * already, and any other is at this offset of the weights file. */
  int64_t data_offset;
  int64_t data_bytes;
  int is_frozen;    /* no entry point but the first writes it */
  uint64_t digest;  /* of a frozen tensor's first value, or 0 if that is not known */
  int stays_finite; /* training writes it; NaN or infinity in it fails the call, and is never saved */
  /* A tensor with a coding has no place of its own. Its parts start `parts` tensors after it: its 16-bit values, or its
   * codes and their scales. Its digest is of the f32 values that they were made from. */
  halograd_coding coding;
  int parts;
  int is_exact; /* it refuses values that its coding would round */
} halograd_stored_tensor;

/* A named axis. Each call's length goes to `place` as an i32. */
typedef struct halograd_length {
  const char* name;
  int64_t capacity;
  halograd_place place;
} halograd_length;

/* Kernels hold a tensor at its full shape, and may read to the end of a tile. So an input that is shorter on any axis
 * is copied to `place`. On a GPU every input is. */
typedef struct halograd_port {
  halograd_tensor_info info;
  halograd_place place;
  const int64_t* lengths; /* for each axis, the number of the named axis that it is a multiple of, or -1 */
} halograd_port;

typedef enum halograd_action_kind {
  HALOGRAD_RUN_STAGE,   /* places: the kernel's buffers */
  HALOGRAD_COPY,        /* places: destination, source */
  HALOGRAD_ZERO,        /* places: destination */
  HALOGRAD_CHECK_INDEX, /* places: i32 position, i64 value, i32 limit */
  HALOGRAD_CHECK_FINITE,
  HALOGRAD_SKIP_UNLESS_FINITE, /* places of both: an f32 */
  HALOGRAD_END_SKIP,           /* on a GPU, lets the next call run after a skipped one */
  /* Between ranks. An all-gather sends only the call's examples if `slice` is the batch size, and otherwise all. */
  HALOGRAD_ALL_GATHER, /* places: destination, source */
  HALOGRAD_START_SUM,  /* places: a bucket, then the f32 tensors that fill it */
  HALOGRAD_END_SUM,    /* places: the bucket, then the tensors for its sums */
  HALOGRAD_LOOP        /* places: the i32 that gets each turn's number, and perhaps an i32 count */
} halograd_action_kind;

/* A loop repeats the `body` actions after it, which are stages and loops. It has `tasks` turns, or with a count,
 * `scale` times that count. If its action has a `slice`, it has a turn for each so many examples. If its action is
 * `parallel`, threads share the turns. */
typedef struct halograd_loop {
  int body;
  int32_t scale;
  int reversed;
} halograd_loop;

/* On a GPU every action but a loop is a kernel, with a block for each task. None is a copy or a zeroing. */
typedef struct halograd_action {
  halograd_action_kind kind;
  int place_count;
  const halograd_place* places;
  halograd_stage stage;
  int32_t tasks;
  int parallel;
  const char* source; /* PTX or OpenCL C */
  const char* symbol;
  int32_t threads; /* of a block */
  int32_t shared_bytes;
  const char* subject; /* of a check */
  int inner_rank;      /* with `inner_extents`, turns an index check's position into coordinates */
  const int64_t* inner_extents;
  /* If not 0, this many serial stages from here on run concurrently. In a fusion group, a thread takes `slice`
   * examples through all of them. With a `slice` of 0 they are independent, and a thread takes one stage. */
  int together;
  int32_t slice;
  halograd_loop loop;
} halograd_action;

typedef struct halograd_entry {
  const char* name;
  int64_t batch; /* 0 without a batch axis */
  halograd_place batch_count;
  int input_count;
  const halograd_port* inputs;
  int output_count;
  const halograd_port* outputs;
  int action_count;
  const halograd_action* actions;
  /* If it has bytes, all ranks call together. It gets two i32: how many examples the ranks before this one have, and
   * how many all have. */
  halograd_place shard_range;
  int length_count;
  const halograd_length* lengths;
} halograd_entry;

/* Where a program's first values are. A library has them in a weights file, which is embedded or lies beside it.
 * The commands have a function instead, which reads part of a tensor's row-major value. */
typedef struct halograd_first_values {
  const void* embedded;
  const char* path; /* where the file was written */
  int64_t bytes;
  uint64_t digest; /* the file's last eight bytes */
  int64_t frozen_offset;
  void (*read)(const void* context, int tensor, int64_t offset, int64_t bytes, void* out);
  const void* context;
} halograd_first_values;

typedef struct halograd_backend halograd_backend;
extern const halograd_backend halograd_cpu, halograd_cuda, halograd_opencl;

struct halograd_program {
  int table_version;
  const halograd_backend* backend;
  const char* name;
  const char* target;
  int (*runs_here)(void);            /* may be null */
  const halograd_program* otherwise; /* the same step for lesser processors, or null */
  int64_t weights_bytes;
  int64_t progress_bytes;
  int64_t arena_bytes;
  int64_t scratch_bytes; /* for each thread; the workspace is the arena, then these */
  int tensor_count;
  int part_count; /* of further tensors after those, which apps do not see */
  const halograd_stored_tensor* tensors;
  const void* const* literals;
  int entry_count;
  const halograd_entry* entries; /* the first gives the tensors their first values, from an i64 seed */
  int most_threads;              /* if not 0, the step's memory is bounded, and more threads would exceed that */
  int ranks;
  uint64_t signature; /* equal if two programs exchange the same tensors in the same order and layout */
  int64_t frozen_bytes;
  int derive; /* if not 0, the entry point that computes what follows from frozen tensors alone. It is the last */
  halograd_first_values first_values;
};

#ifdef __cplusplus
}
#endif
#endif
