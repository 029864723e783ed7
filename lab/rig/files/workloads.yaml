apiVersion: v1
kind: Namespace
metadata: { name: shop }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, namespace: shop }
spec:
  replicas: 2
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec:
      containers:
        - name: web
          image: localhost/busybox:rig
          command: [sh, -c, "hostname > /tmp/index.html; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"]
          readinessProbe: { httpGet: { port: 8080 }, periodSeconds: 3, timeoutSeconds: 10 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: web, namespace: shop }
spec:
  minAvailable: 1
  selector: { matchLabels: { app: web } }
---
# It only waits, but has the label by which a deploy finds the network's agent and gates on its new containers.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: canal, namespace: kube-system }
spec:
  selector: { matchLabels: { k8s-app: canal } }
  template:
    metadata: { labels: { k8s-app: canal } }
    spec:
      hostNetwork: true
      containers: [{ name: agent, image: "localhost/busybox:rig" }]
