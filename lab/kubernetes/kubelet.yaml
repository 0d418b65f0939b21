apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ca.crt}}
tlsCertFile: server.crt
tlsPrivateKeyFile: server.key
cgroupDriver: cgroupfs
cgroupRoot: /${cgroup}
failCgroupV1: false
failSwapOn: false
enforceNodeAllocatable: []
oomScoreAdj: 0
maxOpenFiles: ${open_files}
resolvConf: ""
clusterDNS: ["${dns}"]
clusterDomain: cluster.local
volumePluginDir: /run/flex
# Tests start and remove pods much faster than the default rates allow for.
kubeAPIQPS: 500
kubeAPIBurst: 1000
# There is no registry to get the lab's images back from.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
