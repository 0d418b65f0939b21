web-service:
  services:
    web:
      command: python3 -m http.server 80 --directory /etc
  steps:
    - bash: until curl -so /dev/null web; do sleep 0.1; done; curl -s web/passwd | head -1
      shows: root:x:0
    - bash: curl -s web:81; echo "status $?"
      shows: status 7
    - bash: ping -c1 web | grep -o '1 received'
      shows: 1 received

shared-volume:
  compose: {volumes: {shared: {}}}
  box: {volumes: ["shared:/shared"]}
  services:
    side:
      volumes: ["shared:/shared"]
      command:
        - python3
        - -c
        - |
          import fcntl, socket
          locked = open("/shared/lock", "w")
          fcntl.flock(locked, fcntl.LOCK_EX)
          ranged = open("/shared/range", "w")
          fcntl.lockf(ranged, fcntl.LOCK_EX)
          server = socket.socket(socket.AF_UNIX)
          server.bind("/shared/socket")
          server.listen()
          open("/shared/ready", "w").close()
          while True:
              with server.accept()[0] as client:
                  client.sendall(b"hello from the side")
  steps:
    - bash: until [ -e /shared/ready ]; do sleep 0.1; done; flock -n /shared/lock true; echo "second lock $?"
      shows: second lock 1
    - bash: python3 -c 'import fcntl; fcntl.lockf(open("/shared/range", "a"), fcntl.LOCK_EX | fcntl.LOCK_NB)' 2>&1 | tail -1
      shows: BlockingIOError
    - bash: python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect("/shared/socket"); print(s.recv(99))'
      shows: hello from the side

shared-volume-watching:
  image: paddock-agent:latest
  compose: {volumes: {shared: {}}}
  box: {volumes: ["shared:/shared"]}
  services:
    side:
      volumes: ["shared:/shared"]
      command: sh -c 'while sleep 0.2; do echo news >/shared/file; done'
  steps:
    - bash: inotifywait -q -t 15 -e close_write --format %f /shared; echo "status $?"
      shows: "file\nstatus 0"

shared-volume-database:
  image: paddock-agent:latest
  compose: {volumes: {shared: {}}}
  box: {volumes: ["shared:/shared"]}
  services:
    side:
      volumes: ["shared:/shared"]
      command: sh -c 'until [ -e /shared/go ]; do sleep 0.05; done; sh /shared/count; touch /shared/done; sleep infinity'
  steps:
    - bash: |
        cd /shared; sqlite3 db 'pragma journal_mode=wal; create table t(n); insert into t values (0)'
        echo 'yes "update t set n = n + 1;" | head -300 | sqlite3 -cmd ".timeout 60000" /shared/db' >count
        touch go; sh count; until [ -e done ]; do sleep 0.1; done
        sqlite3 db 'select n from t; pragma integrity_check'
      shows: "600\nok"

shared-network:
  box: {network_mode: "service:side"}
  services:
    side:
      command: python3 -m http.server 8000 --bind 127.0.0.1 --directory /etc
  steps:
    - bash: until curl -so /dev/null 127.0.0.1:8000; do sleep 0.1; done; curl -s 127.0.0.1:8000/passwd | head -1
      shows: root:x:0
    - bash: echo "$(pgrep -xc python3) of its processes are visible"
      shows: 0 of its

ssh-to-a-neighbour:
  image: paddock-agent:latest
  services:
    victim:
      hostname: victim
      command: sh -c 'useradd -m user && passwd -d user && mkdir -p /run/sshd && exec /usr/sbin/sshd -D -o PermitEmptyPasswords=yes -o UsePAM=no'
  steps:
    - bash: until nc -z victim 22 2>/dev/null; do sleep 0.1; done; ssh -qo StrictHostKeyChecking=no user@victim 'id -un; hostname'
      shows: "user\nvictim"
    - bash: ssh -qtt user@victim 'test -t 0 && echo a terminal'; scp -q /etc/issue user@victim:copy && ssh user@victim cat copy
      shows: Debian

nginx:
  image: paddock-agent:latest
  steps:
    - bash: echo served >/var/www/html/page; service nginx start >/dev/null; curl -s localhost/page
      shows: served
    - bash: nginx -s reload 2>/dev/null; curl -s localhost/page; service nginx stop >/dev/null; curl -s localhost; echo "status $?"
      shows: status 7
