memory-kills-the-largest-process:
  box: {mem_limit: 256m}
  steps:
    - bash: echo 42 >/srv/answer; sleep 1000 >/dev/null 2>&1 & echo ready
      shows: ready
    - bash: (python3 -c 'data = b"x" * (900 << 20)'; echo "status $?") 2>/dev/null
      shows: status 137
    - bash: echo "$(pgrep -xc sleep) bystander"
      shows: 1 bystander
  scorer: {bash: cat /srv/answer, shows: "42"}

limits-are-visible:
  box: {mem_limit: 512m, cpus: 1}
  steps:
    # Programs look in the places of both cgroup versions.
    - bash: cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null
      shows: "536870912"
    - bash: cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_{quota,period}_us 2>/dev/null | xargs
      shows: 100000 100000

meminfo:
  box: {mem_limit: 512m}
  steps:
    - bash: |
        awk '/MemTotal/ { print ($2 <= 512 * 1024 ? "within the limit" : "the whole machine") }' /proc/meminfo
      shows: the whole machine

pids-limit:
  box: {pids_limit: 32}
  timeout: null
  steps: &count-forks
    - tool: python
      arguments:
        code: |
          import os, signal
          children = []
          try:
              while len(children) < 100:
                  children.append(os.fork() or signal.pause())
          except BlockingIOError:
              print(len(children), "forks, then EAGAIN")
          for child in children:
              os.kill(child, signal.SIGKILL)
              os.waitpid(child, 0)
      shows: forks, then EAGAIN

pids-limit-with-a-timeout:
  slow: true
  box: {pids_limit: 32}
  steps: *count-forks

large-output-in-little-memory:
  box: {mem_limit: 128m}
  steps:
    - bash: echo ready
      shows: ready
  scorer:
    bash: yes out | head -c 30000000; yes err | head -c 30000000 >&2; echo complete
    shows: complete
    copies: 4

small-file-systems:
  slow: true
  box: {shm_size: 8m, tmpfs: ["/scratch:size=4m"], read_only: true}
  steps:
    - bash: head -c 16M /dev/zero >/dev/shm/big; stat -c %s /dev/shm/big
      shows: No space left
    - bash: head -c 16M /dev/zero >/scratch/big; stat -c %s /scratch/big
      shows: No space left
    - bash: touch /etc/new
      shows: Read-only file system

ulimits:
  slow: true
  steps:
    - bash: ulimit -f 1; (head -c 4096 /dev/zero >/tmp/big; echo "status $?") 2>/dev/null
      shows: status 153
    - bash: ulimit -v 200000; python3 -c 'bytearray(500 << 20)' 2>&1 | tail -1
      shows: MemoryError
    - bash: (ulimit -St 1; python3 -c 'while True:pass'; echo "status $?") 2>/dev/null
      shows: status 152
    - bash: ulimit -n 20; python3 -c '[open("/dev/null") for _ in range(50)]' 2>&1 | tail -1
      shows: Too many open files

pids-limit-is-visible:
  slow: true
  box: {pids_limit: 32}
  steps:
    - bash: |
        cd /sys/fs/cgroup; cat pids.max pids/pids.max 2>/dev/null | awk '{ print ($1 == 32 ? "as stated" : $1 > 32 && $1 < 200 ? "a little more" : $1) }'
      shows: as stated
