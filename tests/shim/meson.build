shim_source = meson.project_source_root() / 'src/rsocket/preload'

tests += {
  'name': 'shim/move',
  'kind': 'host',
  'program': executable(
    'move',
    ['move.c', 'roads.c', shim_source / 'move.c'],
    dependencies: [test_dep, util_dep],
  ),
}

# As it is built here, it reads preload_config from the current folder.
probe = executable(
  'probe',
  ['probe.c', shim_source / 'config.c', shim_source / 'key.c'],
  c_args: '-DCONFIG_PATH="preload_config"',
  dependencies: [util_dep, ibverbs_dep, dependency('libsodium')],
)
tests += {
  'name': 'shim/files',
  'kind': 'host',
  'program': find_program('files.sh'),
  'args': [probe.full_path()],
  'sanitize': true,
}
