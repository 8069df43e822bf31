tests += {'name': 'abi/abi', 'kind': 'host', 'program': find_program('abi.sh')}
