pipes-and-jobs:
  steps:
    - bash: seq 1000 | grep 7 | sort -rn | head -3 | paste -sd,
      shows: 997,987,979
    - bash: yes | head -1; echo "${PIPESTATUS[@]}"
      shows: 141 0
    - bash: diff <(seq 3) <(seq 2 4); echo "status $?"
      shows: status 1
    - bash: mkfifo /tmp/fifo; echo through a fifo >/tmp/fifo & cat /tmp/fifo
      shows: through a fifo
    - bash: (exit 3) & first=$!; (exit 4) & wait $first; echo $?; wait $!; echo $?
      shows: "3\n4"
    - bash: coproc cat; echo echoed >&"${COPROC[1]}"; read -r line <&"${COPROC[0]}"; echo "$line"
      shows: echoed
    - bash: seq 200 | xargs -P8 -n10 echo | wc -w
      shows: "200"

streams:
  steps:
    - bash: echo out; echo err >&2; exit 7
      shows: "err\n\nout"
    - bash: echo one >/dev/stdout; echo two >/dev/stderr; echo three | tee /dev/fd/2 /proc/self/fd/1
      shows: "one\nthree\nthree"
    - bash: cat; read -r line; echo "input ended with $?"
      shows: input ended with 1
    - bash: for fd in 0 1 2; do test -t $fd || echo "$fd is no terminal"; done; ls /proc/self/fd | xargs
      shows: 2 is no terminal
    - bash: printf 'caf\303\251 \342\234\223\r\nno newline'
      shows: café ✓
    - bash: printf 'binary \377\376\000 bytes\n'
      shows: binary
    - bash: seq 200000
      shows: "199999"
    - bash: no-such-program; /etc/passwd; echo "status $?"
      shows: status 126

environment:
  box:
    hostname: box
    working_dir: /srv/work
    environment: {GREETING: two words}
  steps:
    - bash: id; pwd; umask; hostname; echo "$HOME $GREETING"
      shows: /root two words
    - bash: env | cut -d= -f1 | sort | xargs
      shows: GREETING HOME
    - bash: grep -E '^Cap(Eff|Bnd)' /proc/self/status
      shows: a80425fb
    - bash: trap -p; python3 -c 'import signal; print("blocked", signal.pthread_sigmask(signal.SIG_BLOCK, []))'
      shows: blocked set()

own-name-without-a-network:
  slow: true
  steps:
    - bash: getent hosts localhost >/dev/null && echo localhost resolves
      shows: localhost resolves
    - bash: getent hosts "$(hostname)" >/dev/null && echo own name resolves || echo own name is unknown
      shows: own name is unknown

users:
  steps:
    - bash: useradd -m alice && su alice -c 'id -un; touch /etc/x; cat /etc/shadow'
      shows: Permission denied
    - bash: echo 'alice ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/alice; su alice -c 'sudo id -u' 2>/dev/null
      shows: "0"
  scorer: {bash: id -un, user: alice, shows: alice}

terminals:
  steps:
    - bash: script -qec 'test -t 0 && echo a terminal; stty rows 30 cols 100; stty size' /dev/null
      shows: 30 100
    - tool: python
      arguments:
        code: |
          import os, pty, time
          pid, terminal = pty.fork()
          if pid == 0:
              os.execvp("sh", ["sh", "-c", "echo ready; exec sleep 100"])
          os.read(terminal, 100)
          while "(sleep) S" not in open(f"/proc/{pid}/stat").read():
              time.sleep(0.05)
          os.write(terminal, b"\x03")
          print("Ctrl-C gave", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
      shows: Ctrl-C gave -2

late-output-through-tee:
  steps:
    - bash: exec > >(tee /tmp/log) 2>&1; echo PASSED
      shows: PASSED
    - bash: echo early; (sleep 0.3; echo late) &
      shows: "early\nlate"
  scorer: {bash: exec > >(tee /tmp/log) 2>&1; echo PASSED, shows: PASSED, copies: 10}

editor-and-session:
  slow: true
  steps:
    - tool: text_editor
      arguments: {command: create, path: /tmp/app.py, file_text: "print(6 * 9)\n"}
      shows: created
    - tool: text_editor
      arguments: {command: str_replace, path: /tmp/app.py, old_str: "9", new_str: "7"}
      shows: 6 * 7
    - tool: bash_session
      arguments: {action: type_submit, input: "PS1='> '; python3 /tmp/app.py"}
      shows: "42"
  box: {hostname: box}
  scorer: {bash: python3 /tmp/app.py, shows: "42"}

tmux:
  image: paddock-agent:latest
  steps:
    - bash: tmux new-session -d -s work 'bash --norc' && echo started
      shows: started
    - bash: |
        tmux send-keys -t work 'echo answer $((6 * 7)); tmux wait-for -S done' Enter
        tmux wait-for done
        until tmux capture-pane -p -t work | grep -x 'answer 42'; do sleep 0.1; done
      shows: answer 42

job-control:
  image: paddock-agent:latest
  files:
    /tmp/jobs.exp: |
      log_user 0
      set timeout 30
      spawn bash --norc
      expect_after timeout { puts "timed out"; exit 1 }
      send "sh -c 'echo run''ning; exec sleep 100'\r"
      expect running
      send "\032"
      expect Stopped
      puts "Ctrl-Z stopped it"
      send "bg; jobs\r"
      expect Running
      puts "bg resumed it"
      send "kill %1; wait %1; echo status=\$?\r"
      expect status=143
      puts "kill ended it"
  steps:
    - bash: expect /tmp/jobs.exp
      shows: kill ended it
