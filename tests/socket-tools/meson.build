tests += {'name': 'socket-tools/host', 'kind': 'host', 'program': find_program('host.sh')}
tests += {'name': 'socket-tools/measure', 'kind': 'device', 'program': find_program('measure.sh')}
tests += {
  'name': 'socket-tools/rcopy',
  'kind': 'device',
  'program': find_program('rcopy.sh'),
  'args': [executable('relay', 'relay.c', dependencies: rsocket_tools_dep).full_path()],
}
tests += {
  'name': 'socket-tools/upstream',
  'kind': 'device',
  'program': find_program('upstream.sh'),
  'devices': ['rxe', 'siw', 'hardware'],
}
