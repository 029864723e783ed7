# What /cluster mitigate needs, beside rbac.yaml. It is apart because a chart's values can run any image, and a policy
# can deny any request.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-mitigations }
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [create, patch, delete]
  # For dry runs alone, which RBAC can't tell from real ones.
  - { apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create] }
  - { apiGroups: [helm.cattle.io], resources: [helmchartconfigs], verbs: [get, create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-mitigations }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-mitigations }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
