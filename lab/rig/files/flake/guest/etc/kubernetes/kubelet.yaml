apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
enableServer: false
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
makeIPTablesUtilChains: false
resolvConf: ""
