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
