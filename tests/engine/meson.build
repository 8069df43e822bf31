tests += {
  'name': 'engine/handover',
  'kind': 'device',
  'devices': ['soft'],
  'threads': true,
  'program': executable('handover', 'handover.c', dependencies: rsocket_support_dep),
}
