# What /backup needs, beside rbac.yaml. It is apart because a backup holds Secrets, and a restore can create anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-backups }
rules:
  - { apiGroups: [velero.io], resources: [backupstoragelocations, datadownloads], verbs: [list] }
  - { apiGroups: [velero.io], resources: [datauploads], verbs: [list, patch] }
  - { apiGroups: [velero.io], resources: [backups], verbs: [create, patch] }
  - { apiGroups: [velero.io], resources: [restores], verbs: [get, list, create] }
  - { apiGroups: [velero.io], resources: [deletebackuprequests, downloadrequests], verbs: [get, create] }
  - { apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list] }
  - { apiGroups: [harvesterhci.io], resources: [virtualmachinebackups], verbs: [get, list, create, delete] }
  - { apiGroups: [harvesterhci.io], resources: [virtualmachinerestores], verbs: [get, create] }
  # A restore's resource modifier.
  - { apiGroups: [""], resources: [configmaps], verbs: [get, create, delete] }
  # To label one VM's cloud-init Secret, for a KubeVirt plugin older than 0.9.
  - { apiGroups: [""], resources: [secrets], verbs: [patch] }
  # To make way for a restore over a live VM.
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, delete] }
  - { apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, list, delete] }
  - { apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-backups }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-backups }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
