# What /cluster shutdown and /cluster start need on Harvester, beside rbac.yaml.
# It is apart because either right is enough to run any image as cluster-admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-power }
rules:
  - { apiGroups: [apps], resources: [deployments], resourceNames: [rancher], verbs: [patch] }
  - { apiGroups: [harvesterhci.io], resources: [addons], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-power }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-power }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
