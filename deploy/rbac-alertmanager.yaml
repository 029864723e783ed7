# For an Alertmanager that Slipway reaches through the API server. If its Service has another name, add that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slipway-alertmanager }
rules:
  # For slipway init to find it.
  - { apiGroups: [""], resources: [services], verbs: [list] }
  # By name, since the proxy reaches any Service.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames:
      - http:alertmanager-operated:9093
      - http:kube-prometheus-stack-alertmanager:9093
      - http:rancher-monitoring-alertmanager:9093
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: slipway-alertmanager }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-alertmanager }
subjects: [{ kind: ServiceAccount, name: slipway, namespace: kube-system }]
