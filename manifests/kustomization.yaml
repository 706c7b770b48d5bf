# The DaemonSet form. Set the image with: kustomize edit set image example.invalid/unwedge=IMAGE
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- daemonset.yaml
