services:
  default:
    image: paddock-lab:latest
    command: [sleep, infinity]
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true", "seccomp=unconfined"]
    sysctls: {net.ipv4.ip_unprivileged_port_start: 80}
    devices: ["/dev/null:/dev/nothing:r"]
    cpus: 0.5
    cpu_shares: 512
    cpuset: "0"
    mem_limit: 256m
    memswap_limit: 256m
    mem_reservation: 64m
    pids_limit: 100
    shm_size: 16m
    ulimits: {nofile: {soft: 1000, hard: 2000}, core: 0}
  deployed:
    image: paddock-lab:latest
    command: [sleep, infinity]
    network_mode: none
    cgroup: private
    pid: service:default
    deploy:
      resources:
        limits: {cpus: "1.5", memory: 1gb, pids: 200}
        reservations: {memory: 100m}
