# shellcheck shell=bash
# The guest's addresses, from the ranges reserved for documentation.
export RXE_ADDRESS=192.0.2.1 RXE_ADDRESS6=2001:db8:1::1
export SIW_ADDRESS=198.51.100.1 SIW_ADDRESS6=2001:db8:2::1
