/* SMT: encrypted, message-based RPCs (-lfarseal-smt). docs/smt.md has the rules and an example.
 *
 * A call that can fail returns NULL, 0 for an id, or -1, and leaves a sentence for farseal_smt_error(). What
 * the network does is reported by events. One thread uses an endpoint at a time, and packets move only inside
 * farseal_smt_next().
 */
#ifndef FARSEAL_SMT_H
#define FARSEAL_SMT_H

#include "farseal.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { FARSEAL_SMT_MAX_MESSAGE = 1 << 20 };

/* One socket, with any number of sessions and RPCs. */
typedef struct farseal_smt farseal_smt;

/* Zero or NULL selects a field's default. Start from FARSEAL_SMT_OPTIONS_INIT. */
typedef struct farseal_smt_options {
  size_t struct_size;
  const char* identity;   /* a file from `farseal smt certs`; required */
  const char* address;    /* this end's: "smt://HOST:PORT" or "smt+ip://HOST:PORT"; "smt://0.0.0.0:0" */
  const char* cipher;     /* a client's: "aes-128-gcm" or "aes-256-gcm"; "aes-128-gcm" */
  const char* crypto;     /* what seals: "cpu" or "rnic"; "cpu" */
  uint64_t serves;        /* whether it accepts sessions; no */
  uint64_t timeout_ns;    /* how long a silent peer is waited for; 5 s */
  uint64_t deadline_ns;   /* for a whole RPC, even if its server is working on it; none */
  uint64_t pad_to;        /* pads each message to a multiple of this, up to 65,536; 1 */
  uint64_t ticket_life_s; /* a server's, up to an hour; 3600 */
} farseal_smt_options;

#define FARSEAL_SMT_OPTIONS_INIT \
  { sizeof(farseal_smt_options), NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0 }

FARSEAL_API farseal_smt* farseal_smt_open(const farseal_smt_options* options);
FARSEAL_API void farseal_smt_close(farseal_smt* smt);
/* With the real port. */
FARSEAL_API const char* farseal_smt_url(farseal_smt* smt);
/* For an event loop: call farseal_smt_next() when it is readable, every few seconds in any case, and every
 * millisecond while RPCs are outstanding. */
FARSEAL_API int farseal_smt_descriptor(farseal_smt* smt);

enum { FARSEAL_SMT_NO_FORWARD_SECRECY = 1 };

/* Starts a session with the server whose certificate has that name, and gives its id. It can be called at
 * once. With no ticket it uses TLS 1.3's handshake, and resumes if it can. `ticket` is a file or
 * "dns:NAME[@ADDRESS:PORT]", and selects the 0-RTT exchange; the flags are for that. */
FARSEAL_API uint64_t farseal_smt_connect(farseal_smt* smt, const char* url, const char* name,
                                         const char* ticket, unsigned flags);
/* Does the public-key work of one later farseal_smt_connect() with the same last three arguments. */
FARSEAL_API int farseal_smt_prepare(farseal_smt* smt, const char* name, const char* ticket, unsigned flags);
/* The server's ticket comes as an event of the session that this gives. */
FARSEAL_API uint64_t farseal_smt_ask_for_ticket(farseal_smt* smt, const char* url, const char* name);
/* Its RPCs end with no event. */
FARSEAL_API int farseal_smt_disconnect(farseal_smt* smt, uint64_t session);
/* The name in the peer's certificate, or "". Valid until the next call. */
FARSEAL_API const char* farseal_smt_peer(farseal_smt* smt, uint64_t session);

/* Gives the RPC's id. It ends in one event, a response or a failure, and the server sees it at most once.
 * With too much outstanding this fails with errno set to EAGAIN. */
FARSEAL_API uint64_t farseal_smt_call(farseal_smt* smt, uint64_t session, const void* request, size_t bytes);
/* Gives 1, or 0 if the RPC has been answered, its client has gone, or 128 MiB of responses are unconfirmed.
 */
FARSEAL_API int farseal_smt_respond(farseal_smt* smt, uint64_t session, uint64_t id, const void* response,
                                    size_t bytes);

enum {
  FARSEAL_SMT_READY, /* the server has accepted the session */
  FARSEAL_SMT_REQUEST,
  FARSEAL_SMT_RESPONSE,
  FARSEAL_SMT_FAILURE, /* of the RPC or, with the id 0, of the session; the bytes say why */
  FARSEAL_SMT_TICKET,  /* the bytes are its text */
};

typedef struct farseal_smt_event {
  int kind;
  uint64_t session, id;
  const void* data; /* valid until the next farseal_smt_next() */
  size_t bytes;
} farseal_smt_event;

/* Gives 1 and an event, or 0 if the time ends first or a signal comes. Events that have come are given before
 * anything more is sent, so that their responses share system calls. */
FARSEAL_API int farseal_smt_next(farseal_smt* smt, uint64_t timeout_ns, farseal_smt_event* event);

FARSEAL_API const char* farseal_smt_error(void);

#ifdef __cplusplus
}
#endif

#endif
