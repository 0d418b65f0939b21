#!/bin/sh
# Package scripts find this first while the lab installs packages, so that they start no service.
