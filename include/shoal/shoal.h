/* Shoal's collectives for C. docs/collectives.md is the manual, and comm.h has each contract.
 *
 * The ABI is stable: handles are opaque, values never change, and the structs that may grow start
 * with their own size. Ranks are positions in the group of the handle that a call takes. */
#ifndef SHOAL_SHOAL_H_
#define SHOAL_SHOAL_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum shoal_status {
  SHOAL_OK = 0,
  SHOAL_BAD_INPUT = 2,   /* The caller's arguments. */
  SHOAL_PEER_FAILED = 3, /* Another rank died, timed out or made a different call. */
  SHOAL_INTERNAL = 70    /* A bug in Shoal. */
} shoal_status;

/* The text of this thread's last failure, valid until its next. */
const char* shoal_last_error(void);
const char* shoal_version(void);

/* clang-format off */
typedef int32_t shoal_type;
enum {
  SHOAL_PRED,
  SHOAL_S2, SHOAL_S4, SHOAL_S8, SHOAL_S16, SHOAL_S32, SHOAL_S64,
  SHOAL_U2, SHOAL_U4, SHOAL_U8, SHOAL_U16, SHOAL_U32, SHOAL_U64,
  SHOAL_F16, SHOAL_BF16, SHOAL_F32, SHOAL_F64,
  SHOAL_C64, SHOAL_C128,
  SHOAL_F8E4M3FN, SHOAL_F8E5M2, SHOAL_F8E4M3FNUZ, SHOAL_F8E5M2FNUZ, SHOAL_F8E4M3B11FNUZ,
  SHOAL_F8E8M0FNU, SHOAL_F8E4M3, SHOAL_F8E3M4, SHOAL_F4E2M1FN
};

typedef int32_t shoal_reduction;
enum { SHOAL_SUM, SHOAL_PRODUCT, SHOAL_MIN, SHOAL_MAX, SHOAL_AVERAGE, SHOAL_AND, SHOAL_OR, SHOAL_XOR, SHOAL_CUSTOM };

typedef int32_t shoal_operation;
enum {
  SHOAL_BARRIER, SHOAL_ALL_REDUCE, SHOAL_REDUCE, SHOAL_BROADCAST, SHOAL_GATHER, SHOAL_SCATTER,
  SHOAL_ALL_GATHER, SHOAL_REDUCE_SCATTER, SHOAL_ALL_TO_ALL,
  SHOAL_ALL_GATHER_V, SHOAL_REDUCE_SCATTER_V, SHOAL_ALL_TO_ALL_V, SHOAL_ALL_TO_ALL_MATRIX,
  SHOAL_RAGGED_ALL_TO_ALL, SHOAL_PERMUTE, SHOAL_SEND, SHOAL_RECV
};

enum { SHOAL_NO_RANK = -1, SHOAL_ANY_RANK = -2 };
enum { SHOAL_PROGRESS_AUTO, SHOAL_PROGRESS_THREAD, SHOAL_PROGRESS_IN_WAITS };
/* clang-format on */

/* Joining a job */

/* One rank's handle on a group. The rank has finished once all its handles are destroyed. */
typedef struct shoal_comm shoal_comm;

/* Zero means the default. Functions also take NULL. */
typedef struct shoal_options {
  size_t struct_bytes; /* sizeof(shoal_options) */
  double timeout_s;
  int32_t progress;
  /* Long waits call this now and then; a result other than 0 fails the job. */
  int (*interrupted)(void* context);
  void* context;
  /* For shoal_init(). `rank` counts only with a coordinator or a table, and may be SHOAL_NO_RANK.
   */
  const char* coordinator; /* HOST:PORT */
  const char* rank_table;  /* A path, or the JSON itself. */
  int rank;
  int size;
} shoal_options;

/* A table that all ranks can reach, and that no other job has used. */
typedef struct shoal_store {
  void* context;
  /* Returns 0, or anything else on a failure. */
  int (*set)(void* context, const char* key, const void* value, size_t bytes);
  /* Does not wait. Returns the value's size, and copies the value if it fits `capacity`; or
   * returns -1 if the key is not set yet, or -2 on a failure. */
  int64_t (*get)(void* context, const char* key, void* value, size_t capacity);
} shoal_store;

/* Joins the job that the environment describes. Without one, makes a job of a single rank. */
shoal_status shoal_init(const shoal_options* options, shoal_comm** world);
shoal_status shoal_init_with_store(const shoal_store* store, int rank, int size,
                                   const shoal_options* options, shoal_comm** world);
/* Runs `body` on `ranks` new threads. A result other than 0 fails the job. `body` must return, and
 * must not destroy its `world`. */
shoal_status shoal_run_threads(int ranks, int (*body)(shoal_comm* world, void* context),
                               void* context, const shoal_options* options);
void shoal_destroy(shoal_comm* comm);
/* Fails the job on every rank. */
void shoal_abort(shoal_comm* comm, const char* reason);
/* Finishes the rank while handles remain, and keeps its memory. Later calls fail. */
void shoal_leave(shoal_comm* comm);
shoal_status shoal_set_timeout(shoal_comm* comm, double seconds);

/* Groups */

int shoal_rank(const shoal_comm* comm);
int shoal_size(const shoal_comm* comm);
/* Both give SHOAL_NO_RANK for a rank that is no member. */
int shoal_world_rank(const shoal_comm* comm, int rank);
int shoal_group_rank(const shoal_comm* comm, int world_rank);

/* Called by the members alone. `name` may be NULL. */
shoal_status shoal_group(shoal_comm* comm, const int* world_ranks, int size, const char* name,
                         shoal_comm** group);
/* Collective. A negative colour gives NULL. */
shoal_status shoal_split(shoal_comm* comm, int color, int key, const char* name,
                         shoal_comm** group);

/* Memory that peers read in place. Not collective. */

shoal_status shoal_allocate(shoal_comm* comm, size_t bytes, void** memory);
shoal_status shoal_free(shoal_comm* comm, void* memory);

/* Any call, blocking or not */

typedef struct shoal_tensor {
  const void* input;
  void* output;
  size_t count;
  shoal_type type;
} shoal_tensor;

typedef struct shoal_blocks {
  const int64_t* counts;
  const int64_t* offsets; /* NULL: the blocks follow one another. */
  size_t length;          /* Of both lists. */
  int64_t limit;          /* Rows in the buffer; 0 if not stated. */
} shoal_blocks;

typedef struct shoal_envelope {
  int source;
  shoal_type type;
  size_t count;
} shoal_envelope;

/* shoal::Call. Set `struct_bytes`, and leave zero what the operation does not use. */
typedef struct shoal_call {
  size_t struct_bytes; /* sizeof(shoal_call) */
  shoal_operation operation;
  shoal_type type;
  const void* input;
  void* output;
  size_t count;
  shoal_reduction reduction;
  int root;
  int source;
  int target;
  int64_t tag;
  const shoal_tensor* tensors;
  size_t tensor_count;
  shoal_blocks send;
  shoal_blocks recv;
  size_t row; /* Elements; 0 means 1. */
  shoal_envelope* received;
  void (*combine)(const void* a, const void* b, void* out, size_t count, void* context);
  void* combine_context;
} shoal_call;

typedef struct shoal_request shoal_request;

shoal_status shoal_run(shoal_comm* comm, const shoal_call* call);
/* The buffers and lists of counts must stay until the request ends; `call` and `tensors` need not.
 */
shoal_status shoal_start(shoal_comm* comm, const shoal_call* call, shoal_request** request);
/* Once the call has ended or failed, both free the request and set it to NULL, which they accept.
 */
shoal_status shoal_wait(shoal_request** request);
shoal_status shoal_test(shoal_request** request);

/* Shorthands for shoal_run(). Offsets may be NULL. */

shoal_status shoal_barrier(shoal_comm* comm);
shoal_status shoal_all_reduce(shoal_comm* comm, const void* input, void* output, size_t count,
                              shoal_type type, shoal_reduction reduction);
shoal_status shoal_reduce(shoal_comm* comm, const void* input, void* output, size_t count,
                          shoal_type type, int root, shoal_reduction reduction);
shoal_status shoal_reduce_scatter(shoal_comm* comm, const void* input, void* output, size_t count,
                                  shoal_type type, shoal_reduction reduction);
shoal_status shoal_broadcast(shoal_comm* comm, void* data, size_t count, shoal_type type, int root);
shoal_status shoal_gather(shoal_comm* comm, const void* input, void* output, size_t count,
                          shoal_type type, int root);
shoal_status shoal_scatter(shoal_comm* comm, const void* input, void* output, size_t count,
                           shoal_type type, int root);
shoal_status shoal_all_gather(shoal_comm* comm, const void* input, void* output, size_t count,
                              shoal_type type);
shoal_status shoal_all_to_all(shoal_comm* comm, const void* input, void* output, size_t count,
                              shoal_type type);
shoal_status shoal_all_gather_v(shoal_comm* comm, const void* input, void* output,
                                const int64_t* counts, const int64_t* offsets, shoal_type type);
shoal_status shoal_reduce_scatter_v(shoal_comm* comm, const void* input, void* output,
                                    const int64_t* counts, const int64_t* offsets, shoal_type type,
                                    shoal_reduction reduction);
shoal_status shoal_all_to_all_v(shoal_comm* comm, const void* input, const int64_t* send_counts,
                                const int64_t* send_offsets, void* output,
                                const int64_t* recv_counts, const int64_t* recv_offsets,
                                shoal_type type);
shoal_status shoal_all_to_all_matrix(shoal_comm* comm, const void* input, void* output,
                                     const int64_t* counts, shoal_type type);
shoal_status shoal_permute(shoal_comm* comm, const void* input, void* output, size_t count,
                           shoal_type type, int source, int target);
shoal_status shoal_send(shoal_comm* comm, const void* input, size_t count, shoal_type type,
                        int target, int64_t tag);
/* With `received`, `count` is only an upper bound. */
shoal_status shoal_recv(shoal_comm* comm, void* output, size_t count, shoal_type type, int source,
                        int64_t tag, shoal_envelope* received);
/* Waits for a message, and describes it without taking it. */
shoal_status shoal_probe(shoal_comm* comm, int source, int64_t tag, shoal_envelope* envelope);

/* One-sided access */

typedef struct shoal_window shoal_window;

/* Collective. */
shoal_status shoal_window_create(shoal_comm* comm, size_t bytes, shoal_window** window);
void shoal_window_destroy(shoal_window* window);
void* shoal_window_local(const shoal_window* window);
shoal_status shoal_put(shoal_window* window, int target, size_t offset, const void* data,
                       size_t bytes);
shoal_status shoal_get(shoal_window* window, int source, size_t offset, void* data, size_t bytes);
shoal_status shoal_signal(shoal_window* window, int target, size_t offset, uint64_t add);
shoal_status shoal_wait_signal(shoal_window* window, size_t offset, uint64_t value, int source);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
