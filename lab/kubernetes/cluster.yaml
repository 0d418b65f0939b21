apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gvisor}
handler: runsc
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: runc}
handler: runc
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: nfs-csi, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: policies, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-daemons}
rules:
  - apiGroups: ["", networking.k8s.io, discovery.k8s.io]
    resources: [pods, namespaces, nodes, services, endpoints, endpointslices, networkpolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-daemons}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-daemons}
subjects: [{kind: ServiceAccount, name: policies, namespace: kube-system}, {kind: ServiceAccount, name: default, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  # It passes other names on to the lab's outside, as a real cluster's does, so that a leak shows there.
  Corefile: |
    .:53 {
      ready
      kubernetes cluster.local in-addr.arpa
      forward . 203.0.113.10
    }
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  containers:
    - name: coredns
      image: localhost/coredns:lab
      args: [-conf, /config/Corefile]
      # Tests keep every core busy. That must neither starve it nor take it out of its service.
      resources: {requests: {cpu: 100m}}
      startupProbe: {httpGet: {port: 8181, path: /ready}, periodSeconds: 1, failureThreshold: 120}
      volumeMounts: [{name: config, mountPath: /config}]
  volumes: [{name: config, configMap: {name: coredns}}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: ${dns}
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53, protocol: TCP}]
