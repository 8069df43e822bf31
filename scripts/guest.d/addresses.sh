# shellcheck shell=bash
# The addresses of the guest at end $1 of a wire, from the ranges reserved for documentation. A
# guest without a wire is at end 1.
export RXE_ADDRESS=192.0.2.$1 RXE_ADDRESS6=2001:db8:1::$1
export SIW_ADDRESS=198.51.100.$1 SIW_ADDRESS6=2001:db8:2::$1
