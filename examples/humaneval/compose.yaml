services:
  default:
    # Any image with python3 will do. This one is the machine's own /usr.
    image: localhost/paddock-host
    working_dir: /work
    network_mode: none
