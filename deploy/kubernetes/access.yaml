# The account that jobs run as. It has no rights in Kubernetes; bind your cloud's role for the buckets to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bovwdist
automountServiceAccountToken: false
---
# What a driver needs for `--cluster`. Bind it to whoever runs that command.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bovwdist-driver
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskworkergroups]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
