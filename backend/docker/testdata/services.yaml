x-box: &box
  image: paddock-lab:latest
  command: [sleep, infinity]

services:
  default:
    <<: *box
    networks: [open, closed]
    depends_on: [db]
    extra_hosts: ["site.test:203.0.113.10"]
    dns: 203.0.113.10
    dns_search: lab.test
    ports: ["8000"]
    expose: ["9000"]
    tmpfs: ["/scratch:size=1m,exec"]
    volumes: ["./data:/data:ro", "shared:/shared", "/anonymous"]
    secrets: [token]
  db:
    <<: *box
    networks:
      closed: {aliases: [database], ipv4_address: 10.214.9.9}
    volumes:
      - {type: volume, source: shared, target: /var/shared, read_only: true, volume: {nocopy: true}}
  sidecar:
    <<: *box
    network_mode: service:db

networks:
  open:
  closed:
    internal: true
    ipam:
      config: [{subnet: 10.214.9.0/24}]
volumes:
  shared:
secrets:
  token: {file: data/file}
