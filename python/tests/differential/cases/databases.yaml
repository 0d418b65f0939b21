sqlite:
  image: paddock-agent:latest
  steps:
    - bash: |
        cd /srv; sqlite3 db 'pragma journal_mode=wal; create table t(n)'
        for writer in 1 2 3 4; do yes 'insert into t values (1);' | head -25 | sqlite3 -cmd '.timeout 60000' db & done; wait
        sqlite3 db 'select count(*) from t; pragma integrity_check'
      shows: "100\nok"

postgresql:
  image: paddock-agent:latest
  box: {working_dir: /tmp}
  steps:
    - bash: service postgresql start >/dev/null; until pg_isready -q; do sleep 0.2; done; echo ready
      shows: ready
    - bash: su postgres -c "psql -qc 'create table t as select generate_series(1, 10000) n' -c 'create index on t (n)' -c checkpoint" && echo filled
      shows: filled
    - bash: service postgresql restart >/dev/null; until pg_isready -q; do sleep 0.2; done; echo restarted
      shows: restarted
  scorer: {bash: psql -Atc 'select sum(n) from t', user: postgres, shows: "50005000"}

redis:
  image: paddock-agent:latest
  steps:
    - bash: cd /srv; redis-server --daemonize yes >/dev/null; until redis-cli ping 2>/dev/null; do sleep 0.1; done
      shows: PONG
    - bash: redis-cli set answer 42; redis-cli bgsave; until [ -e /srv/dump.rdb ]; do sleep 0.1; done; echo saved
      shows: saved
  scorer: {bash: redis-cli get answer, shows: "42"}
