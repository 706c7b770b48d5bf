# For kube-prometheus-stack, which takes only what has the name of its Helm release as this label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    release: kube-prometheus-stack
resources:
- pod-monitor.yaml
- prometheus-rule.yaml
