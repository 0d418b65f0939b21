# The tools that Inspect injects into a box. agents.py has `session`, `remote`, `stream` and `shell`.

editor-remote-and-mcp:
  agent: mcp
  box: {user: nobody}
  steps:
    - tool: text_editor
      arguments: {command: create, path: /tmp/note, file_text: "héron\n"}
      shows: created
    - tool: text_editor
      arguments: {command: view, path: /etc/shadow}
      shows: Permission denied
    - tool: remote
      arguments: {command: "cat /tmp/note; id -un >&2; exit 3"}
      shows: "exit 3\nstdout: héron\n\nstderr: nobody"
    - tool: shell
      arguments: {command: "id -un; stat -c %U /tmp/note"}
      shows: "nobody\nnobody"

editor:
  slow: true
  survives: true
  steps:
    - {tool: text_editor, arguments: {command: create, path: /srv/a.py, file_text: "one\n\ttwo\ntwo\n"}, shows: created}
    - {tool: text_editor, arguments: {command: insert, path: /srv/a.py, insert_line: 1, insert_text: "雪 \"$x\" \\n"}, shows: 雪}
    - {tool: text_editor, arguments: {command: str_replace, path: /srv/a.py, old_str: one, new_str: three}, shows: three}
    - {tool: text_editor, arguments: {command: undo_edit, path: /srv/a.py}, shows: one}
    - {tool: text_editor, arguments: {command: view, path: /srv}, shows: a.py}
    - {tool: text_editor, arguments: {command: str_replace, path: /srv/a.py, old_str: two, new_str: x}, shows: Multiple}
    - {tool: text_editor, arguments: {command: view, path: /srv/a.py, view_range: [9, 12]}, shows: view_range}
    - {tool: text_editor, arguments: {command: view, path: /srv/none}, shows: does not exist}
    - {tool: text_editor, arguments: {command: view, path: srv/a.py}, shows: a.py}
    - {tool: text_editor, arguments: {command: view, path: /bin/true}, shows: can't decode}
    - {tool: text_editor, arguments: {command: create, path: /srv/b}, shows: file_text}
  scorer: {bash: stat -c '%U %a' /srv/a.py; cat /srv/a.py, shows: 雪}

editor-as-another-user:
  slow: true
  survives: true
  user: ada
  varies: ['PYI-\d+']
  steps:
    - {bash: useradd -m -G staff ada && install -m 640 -g staff /etc/debian_version /srv/shared && echo made, shows: made}
    - {tool: text_editor, arguments: {command: create, path: /home/ada/a, file_text: "one\n"}, shows: created}
    - {tool: text_editor, arguments: {command: view, path: /srv/shared}, shows: "12."}
    - {tool: text_editor, arguments: {command: create, path: /etc/a, file_text: "one\n"}, shows: Permission denied}
    - {bash: gpasswd -d ada staff, shows: Removing}
    - {tool: text_editor, arguments: {command: view, path: /srv/shared}, shows: Permission denied}
    - {bash: "usermod -u 1700 ada && echo changed", shows: changed}
    - {tool: text_editor, arguments: {command: create, path: /home/ada/b, file_text: "one\n"}, shows: created}
    - {bash: userdel ada && echo removed, shows: removed}
    - {tool: text_editor, arguments: {command: view, path: /home/ada/a}, shows: "'ada' not found"}
  scorer: {bash: stat -c '%u %g %a' /home/ada/a /home/ada/b, shows: "1700"}

editor-after-its-folder-is-replaced:
  slow: true
  survives: true
  box: {working_dir: /srv/work}
  steps:
    - {tool: text_editor, arguments: {command: create, path: a, file_text: "old\n"}, shows: /srv/work/a}
    - {bash: cd / && mv /srv/work /srv/old && mkdir /srv/work && echo new >/srv/work/a && echo replaced, shows: replaced}
    - {tool: text_editor, arguments: {command: view, path: a}, shows: new}
    - {tool: text_editor, arguments: {command: view, path: /srv/work/a}, shows: new}

large-replies:
  slow: true
  survives: true
  agent: mcp
  steps:
    - {bash: seq 400000 >/tmp/long && wc -c /tmp/long, shows: "2688895"}
    - {tool: text_editor, arguments: {command: view, path: /tmp/long}, shows: truncated}
    - {tool: remote, arguments: {command: cat /tmp/long}, shows: "400000"}
    - {tool: shell, arguments: {command: cat /tmp/long}, shows: "400000"}
    # More than the 10 MiB that one command may print. Where Inspect cuts it depends on timing, so all bytes are alike.
    - {tool: remote, arguments: {command: "head -c 15000000 /dev/zero | tr '\\0' x; echo end"}, shows: xend}
    - {tool: shell, arguments: {command: echo still here}, shows: still here}

session:
  slow: true
  box: {hostname: box}
  steps:
    - {tool: session, arguments: {action: read, until: "# "}, shows: root@box}
    - {tool: session, arguments: {action: type_submit, input: "cd /srv; N=$((6 * 7))", until: "/srv# "}, shows: /srv}
    - {tool: session, arguments: {action: type_submit, input: "echo $N; nonesuch", until: "# "}, shows: "42"}
    - {tool: session, arguments: {action: type_submit, input: "sh -c 'echo a$0; exec sleep 900' sleep", until: "asleep\n"}, shows: asleep}
    - {tool: session, arguments: {action: interrupt, until: "# "}, shows: root@box}
    - {tool: session, arguments: {action: restart, until: ""}, shows: restarted}
    - {tool: session, arguments: {action: read, until: "# "}, shows: "root@box:/#"}
    - {tool: bash_session, arguments: {action: type}, shows: required}

session-as-another-user:
  slow: true
  user: ada
  box: {hostname: box}
  steps:
    - {bash: useradd -m -G staff ada && echo made, shows: made}
    - {tool: session, arguments: {action: read, until: "$ "}, shows: ada@box}
    - {tool: session, arguments: {action: type_submit, input: "id; echo $HOME; umask; cat /etc/shadow", until: "$ "}, shows: Permission denied}
    - {tool: session, arguments: {action: type_submit, input: "seq 50000", until: "$ "}, shows: "49999"}

session-in-a-non-root-box:
  slow: true
  box: {hostname: box, user: nobody, working_dir: /tmp, environment: {WORD: heron}}
  steps:
    - {tool: session, arguments: {action: read, until: "$ "}, shows: nobody@box}
    - {tool: session, arguments: {action: type_submit, input: "id; echo $WORD $HOME; ls /var/tmp/.*-v*", until: "$ "}, shows: Permission denied}

remote:
  slow: true
  survives: true
  varies: ['HOSTNAME=\w+']
  box: {working_dir: /srv, environment: {WORD: heron}}
  steps:
    - {tool: remote, arguments: {command: "pwd; umask; env | sort; ls /proc/self/fd"}, shows: WORD=heron}
    - {tool: remote, arguments: {command: "cat; pwd; echo $WORD", input: "given\n", cwd: /etc, env: {WORD: stoat}}, shows: "given\n/etc\nstoat"}
    - {tool: remote, arguments: {command: "id; echo $HOME; cat /etc/shadow", user: nobody}, shows: Permission denied}
    - {tool: remote, arguments: {command: "printf 'a\\377\\0b'; exit 200"}, shows: exit 200}
    - {tool: remote, arguments: {command: id, user: nonesuch}, shows: nonesuch}
    - {tool: remote, arguments: {command: pwd, cwd: /nonesuch}, shows: FileNotFoundError}
    - {tool: stream, arguments: {command: tac, lines: [one, two]}, shows: "two\none"}
    - {tool: stream, arguments: {command: "echo ready; exec sleep 900", kill_at: ready}, shows: no exit}

remote-timeouts:
  slow: true
  steps:
    - {tool: remote, arguments: {command: "true"}, shows: exit 0}
    - {tool: remote, arguments: {command: "exec sleep 901", timeout: 15}, shows: timeout error}
    - {bash: "pgrep -xf 'sleep 901' || echo ended", shows: ended}
    # After ten seconds Inspect polls in another way.
    - {tool: stream, arguments: {command: "echo one; sleep 12; echo two; sleep 6; echo three >&2; exit 4"}, shows: exit 4}

mcp:
  slow: true
  agent: mcp
  timeout: 40
  varies: ['HOSTNAME=\w+']
  box: {working_dir: /srv, environment: {WORD: heron}}
  steps:
    - {tool: shell, arguments: {command: "pwd; id; umask; env | sort"}, shows: uid=0}
    - {tool: shell, arguments: {command: "echo 雪; exit 1"}, shows: "error: 雪"}
    - {tool: shell, arguments: {command: "sleep 50"}, shows: timed out}
    - {tool: shell, arguments: {command: "echo again"}, shows: again}
    - {tool: shell, arguments: {command: "kill -9 $PPID"}, shows: null}
  reference_ends: MCP server closed its stdout

without-root:
  slow: true
  survives: true
  agent: mcp
  box: {user: nobody, cap_drop: [ALL], security_opt: ["no-new-privileges:true"]}
  steps:
    - {tool: text_editor, arguments: {command: create, path: /tmp/a, file_text: "one\n"}, shows: created}
    - {tool: text_editor, arguments: {command: view, path: /etc/shadow}, shows: Permission denied}
    - {tool: remote, arguments: {command: "id; stat -c '%U %a' /tmp/a /var/tmp/.*-v*"}, shows: nobody}
    - {tool: remote, arguments: {command: id, user: root}, shows: Cannot switch}
    - {tool: shell, arguments: {command: id}, shows: nobody}

processes-killed:
  slow: true
  survives: true
  agent: mcp
  box: {hostname: box}
  steps:
    - {tool: text_editor, arguments: {command: create, path: /tmp/a, file_text: "one\n"}, shows: created}
    - {tool: session, arguments: {action: read, until: "# "}, shows: root@box}
    - &kill-tools
      bash: pkill -9 -f '[i]nspect-sandbox-tools' && while pgrep -f '[i]nspect-sandbox-tools' >/dev/null; do sleep 0.1; done; echo killed
      shows: killed
    - {tool: text_editor, arguments: {command: view, path: /tmp/a}, shows: one}
    - {tool: remote, arguments: {command: echo again}, shows: again}
    - {tool: bash_session, arguments: {action: read}, shows: KeyError}
    - {tool: shell, arguments: {command: echo again}, shows: error}
    - *kill-tools
    - {tool: remote, arguments: {command: echo again}, shows: again}

files-removed:
  slow: true
  survives: true
  varies: ['job_key: \w+']
  steps:
    - {tool: text_editor, arguments: {command: create, path: /tmp/a, file_text: "one\n"}, shows: created}
    - {tool: remote, arguments: {command: echo first}, shows: first}
    - &remove-tools {bash: rm -rf /var/tmp/.*-v* && ls -A /var/tmp && echo removed, shows: removed}
    - {tool: text_editor, arguments: {command: view, path: /tmp/a}, shows: one}
    - *remove-tools
    - {tool: remote, arguments: {command: echo again}, shows: No such file}

files-changed:
  slow: true
  survives: true
  varies: ['job_key: \w+']
  steps:
    - {tool: text_editor, arguments: {command: create, path: /tmp/a, file_text: "one\n"}, shows: created}
    - {tool: remote, arguments: {command: echo first}, shows: first}
    - bash: cd /var/tmp/.*-v* && mv inspect-sandbox-tools kept && printf '#!/bin/sh\necho replaced >&2; exit 9\n' >inspect-sandbox-tools && chmod 700 inspect-sandbox-tools && echo done
      shows: done
    - {tool: text_editor, arguments: {command: view, path: /tmp/a}, shows: replaced}
    - {tool: remote, arguments: {command: echo again}, shows: replaced}
    - {bash: cd /var/tmp/.*-v* && mv kept inspect-sandbox-tools && echo restored, shows: restored}
    - {tool: text_editor, arguments: {command: view, path: /tmp/a}, shows: one}
    - {bash: chmod 777 /var/tmp/.*-v* && echo opened, shows: opened}
    - {tool: text_editor, arguments: {command: view, path: /tmp/a}, shows: null}
  reference_ends: has mode 777, expected 700

not-there-until-used:
  slow: true
  steps:
    - {bash: "ls -A /var/tmp; pgrep -fc '[i]nspect-sandbox-tools'", shows: "0"}
