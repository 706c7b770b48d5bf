# Scrapes agents that run with --metrics-addr=:9772, by the mirror pods of their static pods.
# The pod declares no port: on the host network, that would keep a rescue pod from running beside it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: unwedge
  namespace: kube-system
spec:
  namespaceSelector:
    matchNames: [kube-system]
  selector:
    matchLabels:
      app.kubernetes.io/name: unwedge
  podMetricsEndpoints:
  - relabelings:
    - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: agent}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", replacement: "$1:9772", targetLabel: __address__}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", replacement: "[$1]:9772", targetLabel: __address__}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {action: replace, replacement: unwedge, targetLabel: job}
