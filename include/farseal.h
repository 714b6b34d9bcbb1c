/* Farseal: sealed far memory for a program, on Linux (-lfarseal) or in the unikernel (-lfarseal-guest).
 *
 * Errors. A call that can fail returns NULL or -1, changes nothing, and leaves a sentence for
 * farseal_error(). A failure during a memory access cannot be returned (a page that fails its integrity
 * check, a full or silent memory node): the program stops with a message on standard error and exit status
 * FARSEAL_EXIT_STOPPED. docs/library.md has the rules for far regions and for request handlers.
 */
#ifndef FARSEAL_H
#define FARSEAL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FARSEAL_API __attribute__((visibility("default")))

enum {
  FARSEAL_EXIT_STOPPED = 70,  /* exit status when Farseal stops the program */
  FARSEAL_MAX_MESSAGE = 2032, /* bytes in a request or a reply */
};

/* One pager with its keys and its memory nodes. A Linux process may have several. */
typedef struct farseal_pager farseal_pager;

/* Zero or NULL selects a field's default. Start from FARSEAL_OPTIONS_INIT. */
typedef struct farseal_options {
  size_t struct_size;     /* lets later releases add fields */
  uint64_t local_bytes;   /* hard cap on resident far memory; 256 MiB */
  uint64_t memnode_bytes; /* size of the embedded memory node; the machine's RAM. With others, a cap; none */
  uint64_t link_delay_ns; /* added wire delay, for experiments; none */
  uint64_t timeout_ns;    /* how long a silent memory node is waited for; 5 s */
  const char* crypto;     /* "auto", "aesni", "vaes", "gcrypt", "rnic" or "none"; "auto" */
  const char* fetch;      /* "busy" or "yield"; "yield" */
  const char* backing;    /* new file to hold the memory node's pool; anonymous memory */
  const char* stats;      /* file that gets the counters as JSON at close, exit or stop; none */
  const char* cipher;     /* "xts-crc64" or "aes-gcm"; "xts-crc64" */
  const char* prefetch;   /* "auto", "none", "readahead" or "trend"; "auto" */
  uint64_t workers;       /* threads that farseal_serve() runs unithreads on, up to 64; 1 */
  uint64_t shed_after_ns; /* how long a long queue of requests is borne, or UINT64_MAX for ever; 200 ms */
  const char* memnodes; /* "tcp://HOST:PORT" or "rdma://HOST:PORT", with commas between; the embedded node */
  const char* pool;     /* "etcd://HOST:PORT", which lists more nodes; none */
  const char* credential; /* file with the tenant's name and secret; none */
  const char* nic_keys;   /* file for a NIC that takes only wrapped keys; none */
  uint64_t replicas;      /* copies of each page, on as many nodes, up to 4; 1 */
  const char* allocation; /* how nodes hand out memory: "onesided", "rpc" or "static"; "onesided" */
} farseal_options;

#define FARSEAL_OPTIONS_INIT                                                                               \
  {                                                                                                        \
    sizeof(farseal_options), 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, \
        0, NULL                                                                                            \
  }

/* Starts a pager. NULL means the options of the `farseal` command that started the program, or else the
 * defaults. In the unikernel the kernel's pager is the only one, and `options` must be NULL. */
FARSEAL_API farseal_pager* farseal_open(const farseal_options* options);

/* Unmaps the pager's regions and wipes its keys. No other thread may be using it or them. */
FARSEAL_API void farseal_close(farseal_pager* pager);

/* Maps a page-aligned region that reads as zeros. It costs nothing until it is touched. */
FARSEAL_API void* farseal_map(farseal_pager* pager, size_t bytes);

/* Unmaps a whole region and gives its local and remote memory back. */
FARSEAL_API int farseal_unmap(farseal_pager* pager, void* region);

/* A hint that this thread is about to read these bytes of a region, in order. It starts to fetch them and
 * returns without waiting. It does nothing if prefetch is "none". */
FARSEAL_API int farseal_prefetch(farseal_pager* pager, const void* start, size_t bytes);

/* Answers one request. `request` is untrusted. Writes at most FARSEAL_MAX_MESSAGE bytes to `reply` and
 * returns their number; 0 sends no reply. Many calls are in progress at once, as if on as many threads. */
typedef size_t (*farseal_handler)(void* context, const void* request, size_t request_bytes, void* reply);

/* Serves the RNIC's packet queue with a pool of unithreads. Returns 0 once the command that started the
 * program asks it to finish and every accepted request is answered. */
FARSEAL_API int farseal_serve(farseal_pager* pager, farseal_handler handler, void* context);

/* Reads one of the counters that --stats writes, such as "fetches". */
FARSEAL_API int farseal_counter(farseal_pager* pager, const char* name, uint64_t* value);

/* Blocks of memory on one node, which the program reads and writes by calls. Linux only.
 *
 * The bytes travel and are kept AS THEY ARE: unlike a far region, a block is not sealed or checked. A call
 * that loses its node fails too, and may then have done a part of its work. Any thread may call; calls take
 * turns. */
typedef struct farseal_remote farseal_remote;

/* Uses `memnodes`, which names one node, `credential`, `timeout_ns` and `allocation`. The node gives memory
 * in chunks of `chunk_bytes`: a multiple of 4,096 up to 1 GiB, or 0 for 16 KiB. */
FARSEAL_API farseal_remote* farseal_remote_open(const farseal_options* options, size_t chunk_bytes);

/* Frees every block. */
FARSEAL_API void farseal_remote_close(farseal_remote* remote);

/* Gives the number of a new block, which reads as zeros. It takes whole chunks. */
FARSEAL_API int farseal_remote_allocate(farseal_remote* remote, size_t bytes, uint64_t* block);
FARSEAL_API int farseal_remote_free(farseal_remote* remote, uint64_t block);

FARSEAL_API int farseal_remote_read(farseal_remote* remote, uint64_t block, uint64_t offset, void* data,
                                    size_t bytes);
FARSEAL_API int farseal_remote_write(farseal_remote* remote, uint64_t block, uint64_t offset,
                                     const void* data, size_t bytes);

typedef struct farseal_access {
  uint64_t block;
  uint64_t offset;
  void* data;
  size_t bytes;
  int writing;
} farseal_access;

/* Several reads and writes, in order, which share their round trips. */
FARSEAL_API int farseal_remote_transfer(farseal_remote* remote, const farseal_access* accesses, size_t count);

/* Why this thread's last failed call failed. Valid until its next failed call. */
FARSEAL_API const char* farseal_error(void);

#ifdef __cplusplus
}
#endif

#endif
