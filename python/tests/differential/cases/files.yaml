everyday-files:
  files: {/srv/given/notes.txt: "from the task\n"}
  steps:
    - bash: cat /srv/given/notes.txt; stat -c '%a %U' /srv/given /srv/given/notes.txt
      shows: from the task
    - bash: cd /srv; echo a >a; ln a hard; ln -s a soft; chown 12:34 a; chmod 4750 a; stat -c '%n %h %a %u:%g %F' hard soft
      shows: hard 2 4750 12:34
    - bash: cd /srv; touch -d '2001-02-03 04:05:06' a; tar czf /tmp/a.tgz a; mkdir out; tar xpf /tmp/a.tgz -C out; stat -c '%a %u %y' out/a
      shows: 4750 12 2001-02-03
    - bash: mv /usr/share/doc/git /srv/moved && rm -r /usr/share/doc/curl && sed -i s/Debian/Changed/ /etc/issue && cat /etc/issue
      shows: Changed
    - bash: cd /srv; truncate -s 1G sparse; fallocate -l 1M full; stat -c %s sparse full; flock a flock -n a true; echo "second lock $?"
      shows: second lock 1
    - bash: printf '#!/bin/sh\necho from a script\n' >/tmp/run; /tmp/run; chmod +x /tmp/run; /tmp/run
      shows: from a script
    - bash: echo x >/dev/full; head -c 16 /dev/urandom | wc -c
      shows: No space left
    - bash: echo '192.0.2.1 added' >>/etc/hosts; getent hosts added
      shows: 192.0.2.1

git:
  slow: true
  box:
    environment: {GIT_AUTHOR_DATE: "2020-01-01T00:00:00Z", GIT_COMMITTER_DATE: "2020-01-01T00:00:00Z"}
  steps:
    - bash: |
        git config --global user.name Agent; git config --global user.email agent@allowed.test
        git init -qb main /srv/repo; cd /srv/repo
        seq 10 >a; git add a; git commit -qm first
        git checkout -qb fix; sed -i s/5/five/ a; git commit -qam second
        git checkout -q main; git merge -q fix; git gc -q; git fsck; git log --format='%H %s'
      shows: second
    - bash: cd /srv/repo; echo 11 >>a; git stash -q; git status --short; git stash pop -q; git diff --stat
      shows: 1 insertion

image-volume:
  slow: true
  dockerfile: |
    FROM paddock-lab:latest
    VOLUME /data
  steps:
    - bash: stat -c '%F %a %U' /data && echo kept >/data/file
      shows: directory
  scorer: {bash: cat /data/file, shows: kept}

attributes:
  image: paddock-agent:latest
  steps:
    - bash: cd /srv; touch a; setfattr -n user.note -v hello a; getfattr --only-values -n user.note a
      shows: hello
    - bash: cd /srv; cp /usr/bin/python3 py; setcap cap_chown+ep py; getcap py; su nobody -s /bin/sh -c './py -c "import os; os.chown(\"a\", 7, 7)"'; stat -c %u a
      shows: "=ep\n7"

access-control-lists:
  image: paddock-agent:latest
  steps:
    - bash: cd /srv; echo secret >a; chmod 600 a; setfacl -m u:nobody:r a; su nobody -s /bin/sh -c 'cat a'
      shows: secret

watching-and-copying:
  image: paddock-agent:latest
  steps:
    - bash: |
        cd /srv; inotifywait -t 20 -e close_write --format '%e %f' . 2>/tmp/log &
        until grep -qs established /tmp/log; do sleep 0.1; done
        echo new >file; wait
      shows: CLOSE_WRITE,CLOSE file
    - bash: rsync -a /usr/share/doc/git/ /srv/copy && diff -r --no-dereference /usr/share/doc/git /srv/copy && echo same
      shows: same
    - bash: cd /srv; echo '{"a":[1,2]}' >x.json; zip -q x.zip x.json; xz x.zip; unxz x.zip.xz; unzip -p x.zip | jq -c .a; file -b /bin/ls | cut -d, -f1
      shows: "[1,2]"
    - bash: exec 7>/srv/held; lsof -a -p $$ -d 7 -Fn | grep ^n
      shows: n/srv/held

fuser:
  image: paddock-agent:latest
  steps:
    - bash: exec 7>/srv/held; fuser -s /srv/held; echo "status $?"
      shows: status 0
