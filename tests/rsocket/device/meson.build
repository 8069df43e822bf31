rsocket_device = executable(
  'device',
  files('ending.c', 'iomap.c', 'options.c', 'peer.c', 'raw.c', 'resources.c', 'suite.c', 'udp.c'),
  dependencies: [rsocket_support_dep, ibverbs_dep],
)

foreach run : rsocket_runs
  tests += run + {'name': 'rsocket/device', 'program': rsocket_device}
endforeach

tests += {
  'name': 'rsocket/network',
  'kind': 'guest',
  'program': executable('network', 'network.c', dependencies: rsocket_support_dep),
  'sanitize': false,
}
