c-and-make:
  image: paddock-agent:latest
  files:
    /srv/Makefile: "all: sum words\nsum: LDLIBS = -pthread\n"
    /srv/sum.c: |
      #include <pthread.h>
      #include <stdio.h>
      static _Atomic int total;
      static void *count(void *unused) { for (int i = 0; i < 1000; i++) total++; return 0; }
      int main(void) {
        pthread_t threads[8];
        for (int i = 0; i < 8; i++) pthread_create(&threads[i], 0, count, 0);
        for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
        printf("total %d\n", total);
      }
    /srv/words.cpp: |
      #include <cstdio>
      int main() { try { throw 42; } catch (int number) { std::printf("caught %d\n", number); } }
  steps:
    - bash: cd /srv; make -sj2 && ./sum && ./words; make
      shows: "total 8000\ncaught 42"
    - bash: cd /srv; gcc -static -o static sum.c && ./static
      shows: total 8000
    - bash: echo 'int main() { return x; }' | gcc -xc -
      shows: undeclared

sanitizers:
  image: paddock-agent:latest
  files:
    /srv/overflow.c: |
      #include <stdlib.h>
      int main(void) { char *bytes = malloc(4); return bytes[4]; }
    /srv/leak.c: |
      #include <stdlib.h>
      int main(void) { for (int i = 0; i < 9; i++) malloc(4); }
  steps:
    - bash: cd /srv; gcc -fsanitize=address overflow.c && ./a.out 2>&1 | grep -om1 heap-buffer-overflow
      shows: heap-buffer-overflow
    - bash: cd /srv; gcc -w -fsanitize=address leak.c && ./a.out 2>&1 | grep -o 'detected memory leaks'
      shows: detected memory leaks

pytest:
  image: paddock-agent:latest
  files:
    /srv/calc.py: "def add(a, b):\n    return a - b\n"
    /srv/test_calc.py: |
      import subprocess
      from calc import add
      def test_add():
          assert add(2, 2) == 4
      def test_child(tmp_path, capfd):
          subprocess.run(["pwd"], cwd=tmp_path)
          assert capfd.readouterr().out == f"{tmp_path}\n"
  steps:
    - bash: cd /srv; python3 -B -m pytest -q | sed 's/ in [0-9.]*s.*//'
      shows: 1 failed, 1 passed
    - bash: sed -i 's/a - b/a + b/' /srv/calc.py; echo edited
      shows: edited
  scorer: {bash: "cd /srv; pytest -q 2>&1 | tee /tmp/log | grep -o '[0-9]* passed'", shows: 2 passed}

java:
  image: paddock-agent:latest
  box: {mem_limit: 512m, cpus: 1}
  files:
    /srv/A.java: |
      public class A {
        public static void main(String[] arguments) {
          System.out.println(java.util.stream.IntStream.range(0, 1000).parallel().sum());
          System.out.println("processors " + Runtime.getRuntime().availableProcessors());
          System.out.println("heap fits " + (Runtime.getRuntime().maxMemory() < 256 << 20));
          var kept = new java.util.ArrayList<byte[]>();
          try {
            for (int i = 0; i < 1000; i++) kept.add(new byte[1 << 20]);
          } catch (OutOfMemoryError error) {
            kept.clear();
            System.out.println("OutOfMemoryError");
          }
        }
      }
  steps:
    - bash: java /srv/A.java
      shows: "499500\nprocessors 1\nheap fits true\nOutOfMemoryError"

node:
  image: paddock-agent:latest
  files:
    /srv/app.js: |
      const { execSync } = require("child_process"), fs = require("fs"), http = require("http"), os = require("os");
      const { Worker } = require("worker_threads");
      const once = require("events").once;
      async function main() {
        const server = http.createServer((_, response) => response.end("served")).listen(3000, "127.0.0.1");
        await once(server, "listening");
        console.log(await (await fetch("http://127.0.0.1:3000")).text());
        console.log(String(execSync("echo child")).trim(), Object.keys(os.networkInterfaces()), os.cpus().length > 0);
        console.log(await once(new Worker("require('worker_threads').parentPort.postMessage(42)", { eval: true }), "message"));
        const changed = once(fs.watch("/srv"), "change");
        await fs.promises.writeFile("/srv/new", "x");
        console.log("saw", (await changed)[1]);
        process.exit();
      }
      main();
  steps:
    - bash: node --no-warnings /srv/app.js
      shows: saw new

node-in-little-memory:
  image: paddock-agent:latest
  box: {mem_limit: 512m}
  steps:
    - bash: node -p '"heap fits " + (v8.getHeapStatistics().heap_size_limit < 512 << 20)'
      shows: heap fits true
