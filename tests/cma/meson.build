# The assertions serve tests/scripted too.
cma_test_dep = declare_dependency(
  link_with: static_library('cma-tests', 'expect.c', 'pair.c', dependencies: [test_dep, librdmacm_dep]),
  include_directories: include_directories('.'),
  dependencies: [test_dep, librdmacm_dep],
)

datagram_devices = []
foreach device : all_devices
  datagram_devices += device == 'siw' ? [] : device
endforeach

cma_suites = {
  'connect': {},
  'cycles': {'timeout': 400},
  'datagram': {'devices': datagram_devices},
  'endpoint': {'threads': true},
  'fork': {},
  'ids': {},
  'machine': {'kind': 'guest'},
  'queues': {},
  'threads': {'threads': true},
}

foreach name, options : cma_suites
  program = executable(name, name + '.c', dependencies: cma_test_dep)
  tests += {'name': 'cma/' + name, 'kind': 'device', 'program': program} + options
endforeach
