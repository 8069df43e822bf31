src_inc = include_directories('.')

subdir('util')
subdir('cma')
subdir('rsocket')
subdir('soft')

# That of the librdmacm release whose interface this is, for programs that test for a feature by it.
interface_version = '1.5.65'
version_map = files('librdmacm.map')

librdmacm = shared_library(
  'rdmacm',
  cma_sources + rsocket_sources,
  dependencies: [util_dep, ibverbs_dep, dependency('libnl-3.0')],
  gnu_symbol_visibility: 'hidden',
  # Fork handlers and threads would outlive a dlclose().
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'librdmacm.map', '-Wl,-z,nodelete'],
  link_depends: version_map,
  version: interface_version,
  install: true,
)

librdmacm_dep = declare_dependency(
  link_with: librdmacm,
  include_directories: public_inc,
  dependencies: ibverbs_dep,
)

install_subdir('../include', install_dir: get_option('includedir'), strip_directory: true)

import('pkgconfig').generate(
  name: 'librdmacm',
  description: 'Hawser, a connection manager for RDMA',
  version: interface_version + '.0',
  libraries: ['-L${libdir}', '-lrdmacm'],
  requires: ibverbs_dep,
  requires_private: 'libnl-3.0',
  variables: {'hawser_version': meson.project_version()},
)
subdir('rsocket/preload')
