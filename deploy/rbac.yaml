# The least that Slipway needs in a cluster. For a read-only Slipway, delete the two slipway-change objects.
apiVersion: v1
kind: ServiceAccount
metadata: { name: slipway, namespace: kube-system }
automountServiceAccountToken: false
---
# Kubernetes fills this with a token for Slipway's kubeconfig.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: slipway-token
  namespace: kube-system
  annotations: { kubernetes.io/service-account.name: slipway }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-read }
rules:
  - { nonResourceURLs: [/readyz], verbs: [get] }
  - { apiGroups: [""], resources: [nodes, namespaces, persistentvolumes, events], verbs: [get, list] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list] }
  - { apiGroups: [apps], resources: [replicasets, controllerrevisions], verbs: [list] }
  - { apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [get] }
  - { apiGroups: [batch], resources: [jobs], verbs: [list] }
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list] }
  - { apiGroups: [argoproj.io], resources: [applications], verbs: [list] }
  - { apiGroups: [harvesterhci.io], resources: [addons], verbs: [get, list] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get] }
  - { apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list] }
  - { apiGroups: [longhorn.io], resources: [nodes, volumes, replicas, volumeattachments], verbs: [get, list] }
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancemigrations]
    verbs: [get, list]
  - { apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list] }
  - { apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list] }
  - { apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list] }
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      [validatingadmissionpolicies, validatingadmissionpolicybindings, validatingwebhookconfigurations]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubevirt-ca, rke2-ingress-nginx-controller]
    verbs: [get]
  # By name, since other settings hold keys.
  - apiGroups: [harvesterhci.io]
    resources: [settings]
    resourceNames:
      - server-version
      - backup-target
      - additional-guest-memory-overhead-ratio
      - vm-force-reset-policy
      - cluster-pod-security-standard
    verbs: [get]
  - { apiGroups: [velero.io], resources: [backups, schedules], verbs: [get, list] }
  - { apiGroups: [upgrade.cattle.io], resources: [plans], verbs: [list] }
  - { apiGroups: [ceph.rook.io], resources: [cephclusters], verbs: [list] }
  - { apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-change }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [patch, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [patch] }
  # For /workload restart and rollback, and kured's lock. Whoever can patch a workload can run any pod, so drop it if
  # you use none of them.
  - { apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [patch] }
  - { apiGroups: [longhorn.io], resources: [nodes], verbs: [patch, delete] }
  - { apiGroups: [longhorn.io], resources: [replicas], verbs: [delete] }
  - { apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [patch] }
  - { apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [create, delete] }
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/restart, virtualmachineinstances/unfreeze]
    verbs: [update]
  - { apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-read }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-read }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-change }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-change }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
---
# A Node's Lease shows within seconds that its kubelet is cut off, while its Ready lingers.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: slipway-read, namespace: kube-node-lease }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: slipway-read, namespace: kube-node-lease }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: slipway-read }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
