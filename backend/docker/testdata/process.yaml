services:
  default:
    image: paddock-lab:latest
    pull_policy: never
    entrypoint: [env, "A=a b"]
    command: sh -c 'exec sleep infinity'
    init: true
    user: "1000:1000"
    group_add: ["27"]
    working_dir: /srv/work
    hostname: agent
    domainname: lab.test
    env_file: more.env
    environment: {GIVEN: "${PADDOCK_BACKEND}", NUMBER: 1}
    labels: {purpose: test}
    network_mode: none
    stop_grace_period: 1s
    x-local: true
  terminal:
    image: paddock-lab:latest
    tty: true
    stdin_open: true
    restart: on-failure:3
    network_mode: none
    runtime: runsc
    healthcheck: {test: [CMD, "true"], interval: 1s}
