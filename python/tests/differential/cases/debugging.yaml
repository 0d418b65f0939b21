gdb:
  image: paddock-agent:latest
  files: &program
    /srv/bug.c: |
      int counter;
      int bump(int step) { return counter += step; }
      int main(int count, char **arguments) {
        bump(3);
        bump(4);
        return count > 1 ? *(volatile int *)0 : 0;
      }
  steps:
    - &compile
      bash: cd /srv; gcc -g -o bug bug.c && echo compiled
      shows: compiled
    - bash: gdb -batch -ex 'break bump' -ex run -ex continue -ex 'print step' -ex finish /srv/bug 2>&1 | grep -o '\$[0-9] = .*'
      shows: "$1 = 4\n$2 = 7"
    - bash: gdb -batch -ex 'run crash' -ex backtrace /srv/bug 2>&1 | grep -oE 'SIGSEGV|at bug.c:[0-9]+'
      shows: "SIGSEGV\nat bug.c:6"

gdb-watchpoint:
  image: paddock-agent:latest
  files: *program
  steps:
    - *compile
    - bash: gdb -batch -ex start -ex 'watch counter' -ex continue /srv/bug 2>&1 | grep -oE 'New value.*|exited normally|Could not insert.*|Couldn.t write.*'
      shows: New value = 3

gdb-attach:
  image: paddock-agent:latest
  box: {cap_add: [SYS_PTRACE]}
  steps:
    - bash: sleep 100 >/dev/null 2>&1 & sleep 1; gdb -batch -p $! -ex backtrace 2>&1 | grep -om1 clock_nanosleep | head -1
      shows: clock_nanosleep

core-dump:
  image: paddock-agent:latest
  files: *program
  steps:
    - *compile
    - bash: cd /srv; ulimit -c unlimited; (./bug crash; true) 2>&1 | grep -o 'core dumped'; ls core* >/dev/null 2>&1 && echo a core file || echo no core file
      shows: core file

strace:
  image: paddock-agent:latest
  steps:
    - bash: strace -f -e trace=openat sh -c 'cat /no/such/file' 2>&1 | grep -o 'openat(AT_FDCWD, "/no/such.*'
      shows: ENOENT

strace-attach:
  image: paddock-agent:latest
  box: {cap_add: [SYS_PTRACE]}
  steps:
    - bash: |
        python3 -c 'import os, time
        while True: os.write(1, b"tick"); time.sleep(0.1)' >/dev/null 2>&1 &
        strace -qq -e trace=write -o /tmp/trace -p $! >/tmp/errors 2>&1 &
        for _ in $(seq 100); do grep -qs 'tick.*=' /tmp/trace || sleep 0.1; done
        head -1 /tmp/trace; cat /tmp/errors
      shows: write(1, "tick", 4)

fixed-addresses:
  slow: true
  box: {security_opt: ["seccomp:unconfined"]}
  steps:
    - bash: for run in 1 2 3; do setarch -R grep -F '[stack]' /proc/self/maps; done | sort -u | echo "$(wc -l) layout"
      shows: 1 layout

program-of-32-bits:
  image: paddock-agent:latest
  files:
    /srv/exit.s: |
      .globl _start
      _start: mov $1, %eax
              mov $42, %ebx
              int $0x80
  steps:
    - bash: cd /srv; gcc -m32 -nostdlib -static exit.s && ./a.out; echo "status $?"
      shows: status 42

message-queues:
  image: paddock-agent:latest
  files:
    /srv/queue.c: |
      #include <fcntl.h>
      #include <mqueue.h>
      #include <stdio.h>
      int main(void) {
        static char message[8192];
        mqd_t queue = mq_open("/queue", O_CREAT | O_RDWR, 0600, NULL);
        if (queue < 0) return perror("mq_open"), 1;
        if (mq_send(queue, "queued", 7, 0) < 0) return perror("mq_send"), 1;
        if (mq_receive(queue, message, sizeof message, NULL) < 0) return perror("mq_receive"), 1;
        puts(message);
      }
  steps:
    - bash: cd /srv; gcc queue.c && ./a.out
      shows: queued
