services:
  default:
    # The machine's own /usr, so that the demo downloads nothing.
    image: localhost/paddock-host
    working_dir: /work
    network_mode: none
