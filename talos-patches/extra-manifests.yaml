# The DaemonSet form. Publish manifests/rbac.yaml and manifests/daemonset.yaml, with your image in it, and
# replace these URLs.
#
# It heals a cluster only if its pod already exists there: a dead webhook can refuse to create it. The static
# pod has no such limit.
cluster:
  extraManifests:
  - https://example.invalid/unwedge/rbac.yaml
  - https://example.invalid/unwedge/daemonset.yaml
