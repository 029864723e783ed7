# What Harvester's own commands need, beside rbac.yaml: /cluster shutdown, start and support-bundle, /host fix, and
# the cluster-wide settings for VMs. It is apart because several of these rights are enough to run anything as root.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-power }
rules:
  - { apiGroups: [apps], resources: [deployments], resourceNames: [rancher], verbs: [patch] }
  - { apiGroups: [harvesterhci.io], resources: [addons], verbs: [patch] }
  - { apiGroups: [harvesterhci.io], resources: [supportbundles], verbs: [get, list, create, delete] }
  - apiGroups: [harvesterhci.io]
    resources: [settings]
    resourceNames: [additional-guest-memory-overhead-ratio, vm-force-reset-policy]
    verbs: [patch]
  - { apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [patch] }
  - { apiGroups: [node.harvesterhci.io], resources: [cloudinits], verbs: [get, list, create, patch, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-power }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-power }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
