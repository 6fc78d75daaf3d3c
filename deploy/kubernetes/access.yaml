# The account that jobs run as. It has no rights in Kubernetes; bind your cloud's role for the buckets to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bovwdist
automountServiceAccountToken: false
---
# What `submit` and `--cluster` need. Bind it to whoever runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bovwdist-driver
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskworkergroups]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To say why a pod does not start.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
