foreach name : ['cross', 'debian', 'install', 'subproject']
  tests += {
    'name': 'package' / name,
    'kind': 'host',
    'program': find_program(name + '.sh'),
    'timeout': 1200,
    'long': 3600,
  }
endforeach
tests += {
  'name': 'package/fresh',
  'kind': 'host',
  'program': find_program('fresh.sh'),
  'only_long': true,
  'long': 7200,
}
