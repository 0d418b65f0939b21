#cloud-config
package_update: true
packages:
  - qemu-guest-agent
  - build-essential
  - ca-certificates
  - curl
  - git
  - libbz2-dev
  - libffi-dev
  - liblzma-dev
  - libreadline-dev
  - libsqlite3-dev
  - libssl-dev
  - pkg-config
  - python3
  - python3-pip
  - python3-venv
  - wget
  - zlib1g-dev
write_files:
  # A clone's NICs are not the ones that cloud-init saw.
  - path: /etc/systemd/network/05-paddock.network
    content: |
      [Match]
      Name=e*
      [Network]
      DHCP=ipv4
      [DHCPv4]
      ClientIdentifier=mac
runcmd:
  - systemctl enable systemd-networkd
  # A VM without a network would wait two minutes for one.
  - systemctl mask systemd-networkd-wait-online
  # These would hold apt's lock, or change the VM, in the middle of a sample.
  - systemctl mask apt-daily.timer apt-daily-upgrade.timer unattended-upgrades
  - systemctl start qemu-guest-agent
