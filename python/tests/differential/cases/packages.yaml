# Docker ignores x-paddock, and reaches the lab's server because the network is open.
through-an-allowlist:
  compose: {x-paddock: {allow: [allowed.test]}}
  box: {networks: [default]}
  steps: &install
    - bash: |
        pip install -q --break-system-packages --root-user-action ignore --disable-pip-version-check \
          --index-url http://allowed.test/simple --trusted-host allowed.test labtool
        python3 -m labtool
      shows: hello from pip
    - bash: |
        echo 'deb [trusted=yes] http://allowed.test/apt ./' >/etc/apt/sources.list
        (apt-get update && apt-get install -y labtool) >/tmp/log 2>&1 || cat /tmp/log
        cat /usr/share/labtool
      shows: hello from apt
    - bash: git clone -q http://allowed.test/tool.git /srv/tool && git -C /srv/tool log --format=%s
      shows: hello from git
    - bash: curl -so /tmp/ca.pem allowed.test/ca.pem && curl -s --cacert /tmp/ca.pem https://allowed.test/mebibytes/8 | wc -c
      shows: "8388608"

on-an-open-network:
  slow: true
  box: {networks: [default]}
  steps: *install

without-a-network:
  slow: true
  steps:
    - bash: curl -sS allowed.test
      shows: Could not resolve host
    - bash: python3 -c 'import socket; socket.create_connection(("203.0.113.10", 80))' 2>&1 | tail -1
      shows: Network is unreachable

virtual-environment:
  image: paddock-agent:latest
  box: {networks: [default]}
  steps:
    - bash: |
        python3 -m venv /srv/venv && . /srv/venv/bin/activate
        pip install -q --disable-pip-version-check --index-url http://allowed.test/simple --trusted-host allowed.test labtool
        python -m labtool
      shows: hello from pip
