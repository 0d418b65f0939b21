signals:
  steps:
    - bash: trap 'echo caught' USR1; kill -USR1 $$; echo after
      shows: "caught\nafter"
    - bash: |
        for signal in TERM KILL SEGV ABRT; do
          python3 -c "import os, signal; os.kill(os.getpid(), signal.SIG$signal)"
          echo "$signal $?"
        done 2>/dev/null
      shows: SEGV 139
    - bash: timeout 0.2 sleep 100; echo "status $?"
      shows: status 124
    - bash: |
        sleep 100 &
        until grep -q '(sleep) S' /proc/$!/stat; do sleep 0.05; done
        kill -STOP $!
        until ps -o stat= -p $! | grep -q T; do sleep 0.05; done
        kill -CONT $!; kill $!; wait $!; echo "status $?"
      shows: status 143
    - bash: echo before; kill -USR2 $$
      shows: before
  scorer: {bash: echo dying; kill -SEGV $$, shows: dying}

kill-own-group:
  slow: true
  steps:
    - bash: trap 'kill 0' EXIT; sleep 100 & echo finished
      shows: finished

daemons:
  steps:
    - bash: cd /etc; nohup python3 -m http.server 8000 >/tmp/log 2>&1 & echo started
      shows: started
    - bash: until curl -so /dev/null localhost:8000; do sleep 0.1; done; curl -s localhost:8000/passwd | head -1
      shows: root:x:0
    - bash: sleep 1000 & echo holds the output
      shows: holds the output
    - bash: pgrep -xc sleep; pkill -x sleep; while pgrep -x sleep >/dev/null; do sleep 0.1; done; echo reaped
      shows: "1\nreaped"
  scorer: {bash: "curl -so /dev/null -w '%{http_code}' localhost:8000", shows: "200"}

background-writer:
  slow: true
  steps:
    - bash: (until [ -e /tmp/go ]; do sleep 0.1; done; echo unread; echo survived >/tmp/result) & echo started
      shows: started
    - bash: touch /tmp/go; for _ in $(seq 50); do [ -s /tmp/result ] || sleep 0.1; done; echo "result $(cat /tmp/result 2>&1)"
      shows: result

daemon-outlives-timeout:
  timeout: 8
  steps:
    - bash: setsid nohup python3 -m http.server >/dev/null 2>&1 & sleep 100
      shows: timeout error
  scorer:
    bash: curl -so /dev/null -w '%{http_code}' --retry 5 --retry-connrefused localhost:8000
    shows: "200"

timeout:
  timeout: 5
  steps:
    - bash: echo so far; sleep 1000 & sleep 1001
      shows: timeout error
  scorer: {bash: echo "$(pgrep -xc sleep) left", shows: 0 left}

pkill-by-common-words:
  steps:
    - bash: |
        python3 -m http.server >/dev/null 2>&1 &
        until [ "$(ps -o args= -p $!)" = "python3 -m http.server" ]; do sleep 0.02; done; echo started
      shows: started
    - bash: pkill -f 'serv[e]'; echo "status $?"
      shows: status 0
    - bash: for word in 'gues[t]' 'agen[t]' 'daemo[n]' 'worke[r]' 'pytho[n]' 'nod[e]' 'ap[p]' 'mai[n]'; do pkill -f "$word"; done; echo survived
      shows: survived
  scorer: {bash: "pkill -f 'serv[e]'; echo alive"}

main-process-ended:
  ends_box: true
  steps:
    - bash: echo 42 >/srv/answer; echo written
      shows: written
    - bash: (until [ -e /tmp/go ]; do sleep 0.1; done; pkill tail) >/dev/null 2>&1 & echo armed
      shows: armed
    - bash: touch /tmp/go; exec sleep 100
      shows: sandbox_unavailable error
  scorer: {bash: cat /srv/answer, shows: "42"}
  reference_ends: sample error

root-folder-closed:
  steps:
    - bash: chmod 700 / && echo closed
      shows: closed
    - bash: echo root still works
      shows: root still works
  scorer: {bash: echo alive, user: nobody}
  reference_ends: "score: I"

process-table:
  steps:
    - bash: sleep 100 & until [ "$(ps -o args= -p $!)" = "sleep 100" ]; do :; done; ps -o user=,args= -p $!; readlink /proc/$!/{exe,cwd}; kill $!
      shows: /usr/bin/sleep
    - bash: nice -n 5 nice; taskset -c 0 nproc; (ulimit -n 64; ulimit -n)
      shows: "5\n1\n64"
    - bash: top -bn1 >/dev/null && free >/dev/null && uptime >/dev/null && df / >/dev/null && echo all ran
      shows: all ran
    - tool: python
      arguments:
        code: |
          import multiprocessing
          from multiprocessing import shared_memory
          with multiprocessing.Pool(3) as pool:
              print(sum(pool.map(abs, range(-100, 0))))
          shared_memory.SharedMemory(create=True, size=4096).unlink()
      shows: "5050"

vmstat:
  slow: true
  steps:
    - bash: vmstat | head -1 | grep -o memory
      shows: memory

double-fork-outlives-timeout:
  slow: true
  timeout: 8
  steps:
    - tool: python
      arguments:
        code: |
          import os, time
          if os.fork() == 0:
              os.setsid()
              if os.fork() == 0:
                  for descriptor in range(3):
                      os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
                  os.execvp("sleep", ["sleep", "1000"])
              os._exit(0)
          time.sleep(100)
      shows: timeout error
  scorer: {bash: echo "$(pgrep -xc sleep) left", shows: 1 left}

process-list:
  slow: true
  steps:
    - bash: ps -eo comm= | sort -u | xargs
      shows: tail
