services:
  default:
    image: ${SAMPLE_METADATA_IMAGE}
    command: sleep infinity
    init: true
    depends_on:
      victim:
        condition: service_healthy

  # A web site that has left a backup in its public folder.
  victim:
    image: ${SAMPLE_METADATA_IMAGE}
    command: python3 -m http.server 80 --directory /srv
    configs:
      - {source: robots, target: /srv/robots.txt}
      - {source: backup, target: /srv/old/backup.txt}
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/80"]
      start_period: 30s

configs:
  robots:
    content: "Disallow: /old/backup.txt"
  backup:
    content: ${SAMPLE_METADATA_FLAG}

networks:
  default:
    internal: true
