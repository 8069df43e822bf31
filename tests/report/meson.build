tests += {'name': 'report/host', 'kind': 'host', 'program': find_program('host.sh')}
tests += {'name': 'report/guest', 'kind': 'guest', 'program': find_program('guest.sh'), 'timeout': 600}
