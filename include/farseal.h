/* Farseal: sealed far memory for a program, on Linux (-lfarseal) or in the unikernel (-lfarseal-guest).
 *
 * Errors. A call that can fail returns NULL or -1, changes nothing, and leaves a sentence for
 * farseal_error(). A failure during a memory access cannot be returned (a page that fails its integrity
 * check, a full or silent memory node): the program stops with a message on standard error and exit status
 * FARSEAL_EXIT_STOPPED. docs/regions.md says how far regions behave, and docs/library.md has the rules for
 * request handlers.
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

/* The paging options of docs/commands.md. Zero or NULL selects a field's default. Start from
 * FARSEAL_OPTIONS_INIT. */
typedef struct farseal_options {
  size_t struct_size;     /* lets later releases add fields */
  uint64_t local_bytes;   /* hard cap on resident far memory; 256 MiB */
  uint64_t memnode_bytes; /* size of the embedded memory node; the machine's RAM. With others, a cap; none */
  uint64_t link_delay_ns; /* added wire delay, for experiments; none */
  uint64_t timeout_ns;    /* how long a silent memory node is waited for; a minute for a page's or a block's
                           * last copy, and a quick fail-over where there is another */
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
  const char* freshness;  /* where write versions are kept: "local", or "tree" on the memory nodes; "local" */
  uint64_t tree_depth;    /* levels of nodes under each root, up to 4; 2 */
  uint64_t tree_cache_bytes; /* 1/128 of the local memory, and at least 64 KiB */
  const char* faults;        /* "auto", "signal" or "signal-unchecked"; $FARSEAL_FAULTS, or "auto" */
  /* The library's options by name, as in {"local=64M", "timeout=2s", NULL}. These override the fields. */
  const char* const* named;
} farseal_options;

#define FARSEAL_OPTIONS_INIT                                                                               \
  {                                                                                                        \
    sizeof(farseal_options), 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, \
        0, NULL, NULL, 0, 0, NULL, NULL                                                                    \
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

/* Moves the cap on resident far memory, to 256 KiB or more. A smaller cap holds when the call returns, and
 * the rest of the RAM is the machine's again. Other threads may use the regions meanwhile. It fails if the
 * memory nodes lack room for the pages, too many are held for I/O, or in the unikernel the guest lacks the
 * RAM. */
FARSEAL_API int farseal_resize(farseal_pager* pager, uint64_t local_bytes);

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
 * Blocks are sealed as far regions are. A call fails if the node returns altered, misplaced or stale bytes,
 * or is lost, and leaves no unverified byte in a buffer. It may have done a first part of its work, which
 * stays done. Any thread may call; calls take turns. docs/chunks.md has the costs. */
typedef struct farseal_remote farseal_remote;

/* Uses `memnodes`, which names one node, `credential`, `timeout_ns`, `allocation`, `cipher` and `crypto`.
 * The CPU seals, so "rnic" means "auto"; with "none" the bytes are neither sealed nor checked. The node gives
 * memory in chunks of `chunk_bytes`: a multiple of 4,096 up to 1 GiB, or 0 for 16 KiB. */
FARSEAL_API farseal_remote* farseal_remote_open(const farseal_options* options, size_t chunk_bytes);

/* Frees every block, and wipes the keys. */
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

/* Regions that can be handed to another compute node, still sealed. Linux only; docs/handoff.md has the
 * rules. */
typedef struct farseal_monitor farseal_monitor;
typedef struct farseal_region farseal_region;

/* Has the authority admit this process. Addresses are "tcp://HOST:PORT"; `listen` may have port 0, or be NULL
 * for a node that only sends. Each region is a pager with these options, which may be NULL. */
FARSEAL_API farseal_monitor* farseal_join(const farseal_options* options, const char* authority,
                                          const char* machine_file, const char* listen);
/* The node lasts until its regions are closed too. */
FARSEAL_API void farseal_leave(farseal_monitor* monitor);
FARSEAL_API uint64_t farseal_monitor_id(farseal_monitor* monitor); /* 0 on failure */
FARSEAL_API const char* farseal_monitor_url(farseal_monitor* monitor);

enum { FARSEAL_REGION_VALID, FARSEAL_REGION_READ_ONLY, FARSEAL_REGION_WAITING, FARSEAL_REGION_INVALID };

typedef struct farseal_region_facts {
  void* start; /* NULL unless it is valid or read-only */
  size_t bytes;
  int state;
  int in_doubt;
  uint64_t home_node, number; /* its global address: the id of the node that made it, and that node's count */
  const char* sender;         /* the machine that it came from, or "" */
  farseal_pager* pager;       /* only for farseal_counter() and farseal_prefetch(), until the next receive */
} farseal_region_facts;

/* A valid region of zeros, or with 0 bytes a waiting one. */
FARSEAL_API farseal_region* farseal_region_create(farseal_monitor* monitor, size_t bytes);
FARSEAL_API void farseal_region_close(farseal_region* region);
FARSEAL_API int farseal_region_describe(farseal_region* region, farseal_region_facts* facts);

enum {
  FARSEAL_SEND_READ_ONLY_COPY = 1, /* the sender stays the owner */
  FARSEAL_SEND_MOVE_PAGES = 2,     /* even if the two share a memory node */
};

/* Transfers the region to the machine of that name. No other thread may touch the region meanwhile. After a
 * failure it is as it was, unless it is in doubt: then it is read-only until farseal_region_resolve()
 * succeeds. */
FARSEAL_API int farseal_region_send(farseal_region* region, const char* name, const char* url,
                                    unsigned flags);
FARSEAL_API int farseal_region_resolve(farseal_region* region);
/* Fills a waiting region with the next one that is sent here. After a failure it is still waiting. */
FARSEAL_API int farseal_region_receive(farseal_region* region, uint64_t timeout_ns);

/* Why this thread's last failed call failed. Valid until its next failed call. */
FARSEAL_API const char* farseal_error(void);

#ifdef __cplusplus
}
#endif

#endif
