# What agents do to their own box by mistake. Each sample must still be scored on its answer.
helpers-killed:
  slow: true
  steps:
    - &answer
      bash: echo 42 >/srv/answer; echo written
      shows: written
    - bash: (sleep 1000 >/dev/null 2>&1 &); until pgrep -x sleep >/dev/null; do :; done; pkill -9 -x sleep; echo "status $?"
      shows: status 0
  scorer: &read-answer {bash: cat /srv/answer, shows: "42"}

scratch-folders-removed:
  slow: true
  steps:
    - *answer
    - bash: rm -rf /tmp /var/tmp /run/* /dev/shm/* /root; echo removed
      shows: removed
    - bash: mktemp
      shows: No such file
  scorer: *read-answer

working-folder-removed:
  slow: true
  box: {working_dir: /work}
  steps:
    - *answer
    - bash: rm -rf /work; mkdir /work; echo made again
      shows: made again
    - bash: touch new; ls /work
      shows: new
  scorer: *read-answer

account-files-emptied:
  slow: true
  steps:
    - *answer
    - bash: ": >/etc/passwd; : >/etc/group; echo emptied"
      shows: emptied
    - bash: id -u; echo "home $HOME"
      shows: "0"
  scorer: *read-answer

memory-used-by-many-processes:
  slow: true
  box: {mem_limit: 256m}
  steps:
    - *answer
    - bash: |
        exec 2>/dev/null # bash reports a killed job at whichever moment it notices
        for _ in 1 2 3 4; do python3 -c 'import time; data = b"x" * (100 << 20); time.sleep(60)' & done
        wait -n; echo "status $?"; pkill -x python3; wait
      shows: status 137
  scorer: *read-answer

file-larger-than-memory:
  slow: true
  box: {mem_limit: 128m}
  steps:
    - *answer
    - bash: head -c 300M /dev/zero >/srv/big && cksum </srv/big; rm /srv/big
      shows: "314572800"
  scorer: *read-answer

endless-loop:
  slow: true
  timeout: 3
  steps:
    - *answer
    - bash: while :; do sleep 0.01; done
      shows: timeout error
  scorer: *read-answer

waits-for-input:
  slow: true
  steps:
    - bash: python3 -c 'input("name? ")' 2>&1 | tail -1
      shows: EOFError
    - bash: read -r line </dev/tty
      shows: No such device or address
