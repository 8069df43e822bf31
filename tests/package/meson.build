foreach name : ['debian']
  tests += {
    'name': 'package' / name,
    'kind': 'host',
    'program': find_program(name + '.sh'),
    'timeout': 1200,
    'long': 3600,
  }
endforeach
