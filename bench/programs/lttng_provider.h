// The workload's sixteen events as LTTng-UST tracepoints. LTTng includes this several times.
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER peer
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_provider.h"

#if !defined(PEER_PROVIDER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define PEER_PROVIDER_H

#include <lttng/tracepoint.h>

// clang-format off
LTTNG_UST_TRACEPOINT_EVENT_CLASS(
    peer, pair, LTTNG_UST_TP_ARGS(int64_t, a, int64_t, b),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int64_t, a, a)
                        lttng_ust_field_integer(int64_t, b, b)))
// clang-format on

#define PEER_EVENT(n)                                             \
  LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(peer, pair, peer, event##n, \
                                      LTTNG_UST_TP_ARGS(int64_t, a, int64_t, b))
EACH_NAME(PEER_EVENT)

#endif

#include <lttng/tracepoint-event.h>
