tests += {'name': 'abi/abi', 'kind': 'host', 'program': find_program('abi.sh')}
tests += {'name': 'abi/frozen', 'kind': 'host', 'program': find_program('frozen.sh')}
