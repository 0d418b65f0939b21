# An agent that runs in the box, and reaches the model through Inspect's bridge.

one-call:
  agent: bridged
  steps:
    - {bash: echo héron $(id -un) | tee /tmp/word, shows: héron root}
  scorer: {bash: cat /tmp/word, shows: héron}

non-root-box:
  slow: true
  agent: bridged
  box: {user: nobody}
  steps:
    - {bash: id -un; cat /etc/shadow, shows: Permission denied}
    - {bash: ls /var/tmp/.*-v*, shows: Permission denied}

another-user:
  slow: true
  agent: bridged
  user: nobody
  steps:
    - {bash: id -un; stat -c '%U %a' /var/tmp/sandbox-services /var/tmp/sandbox-services/*, shows: nobody}

large-messages-and-a-long-silence:
  slow: true
  agent: bridged
  timeout: 300
  steps:
    - {bash: seq 200000, shows: "199999\n200000"}
    - {bash: sleep 20; echo awake, shows: awake}

bad-requests:
  slow: true
  agent: bridged
  timeout: 300
  steps:
    - {bash: "curl -s -w ' %{http_code}' 127.0.0.1:13131/nonesuch", shows: "404"}
    - {bash: "curl -s -w ' %{http_code}' -d '{' 127.0.0.1:13131/v1/chat/completions", shows: " 415"}
    - bash: cd /var/tmp/sandbox-services/*/*/requests && echo '{' >broken.json && mkdir folder.json && touch other && echo left
      shows: left
    - {bash: echo again, shows: again}

timeout:
  slow: true
  agent: bridged
  timeout: 60
  steps:
    - {bash: echo first, shows: first}
    - {bash: touch /tmp/reached; sleep 900, shows: null}
  scorer: {bash: ls /tmp/reached, shows: reached}

proxy-killed:
  slow: true
  agent: bridged
  timeout: 60
  steps:
    - {bash: echo first, shows: first}
    - {bash: "pkill -9 -f '[m]odel_proxy'; sleep 900", shows: null}
  reference_ends: Model proxy process exited unexpectedly

requests-folder-removed:
  slow: true
  agent: bridged
  timeout: 60
  steps:
    - {bash: echo first, shows: first}
    - {bash: "rm -r /var/tmp/sandbox-services && echo removed", shows: null}
  reference_ends: the agent exited with 1
