// The lab's socket load balancer. Like Cilium's, it sends connect() to a backend of the Service, and
// fails it with EPERM when the Service has none.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define REFUSE 0
#define ALLOW 1

struct service {
  __u32 backend_id;
  __u16 count;
  __u8 unread[6];
};

#define FAMILY(n, words)                                                                                     \
  struct key##n {                                                                                            \
    __u32 address[words];                                                                                    \
    __u16 port, slot;                                                                                        \
    __u8 protocol, scope, padding[2];                                                                        \
  };                                                                                                         \
  struct backend##n {                                                                                        \
    __u32 address[words];                                                                                    \
    __u16 port;                                                                                              \
    __u8 unread[6];                                                                                          \
  };                                                                                                         \
  MAP(services##n, sizeof(struct key##n), sizeof(struct service));                                           \
  MAP(backends##n, sizeof(__u32), sizeof(struct backend##n));                                                \
  SEC("cgroup/connect" #n) int connect##n(struct bpf_sock_addr *ctx) {                                       \
    volatile __u32 *address = (volatile __u32 *)&ctx->user_ip##n;                                            \
    struct key##n key = {.port = ctx->user_port, .protocol = ctx->protocol};                                 \
    _Pragma("unroll") for (int i = 0; i < words; i++) key.address[i] = address[i];                           \
    struct service *master = bpf_map_lookup_elem(&services##n, &key);                                        \
    if (!master)                                                                                             \
      return ALLOW;                                                                                          \
    if (!master->count)                                                                                      \
      return REFUSE;                                                                                         \
    key.slot = 1 + bpf_get_prandom_u32() % master->count;                                                    \
    struct service *slot = bpf_map_lookup_elem(&services##n, &key);                                          \
    struct backend##n *backend = slot ? bpf_map_lookup_elem(&backends##n, &slot->backend_id) : 0;            \
    if (!backend)                                                                                            \
      return REFUSE;                                                                                         \
    _Pragma("unroll") for (int i = 0; i < words; i++) address[i] = backend->address[i];                      \
    ctx->user_port = backend->port;                                                                          \
    return ALLOW;                                                                                            \
  }

#define MAP(name, key, value)                                                                                \
  struct {                                                                                                   \
    __uint(type, BPF_MAP_TYPE_HASH);                                                                         \
    __uint(key_size, key);                                                                                   \
    __uint(value_size, value);                                                                               \
    __uint(max_entries, 1);                                                                                  \
  } name SEC(".maps")

FAMILY(4, 1)
FAMILY(6, 4)
