# The shim has its own copy of the socket engine, built to go around the calls that it takes over.
# Its own calls bind to itself, and nothing of libsodium's is seen from outside.
librspreload = shared_library(
  'rspreload',
  rsocket_engine_sources,
  files(
    'config.c',
    'conn.c',
    'descriptors.c',
    'detour.c',
    'direct.c',
    'fallback.c',
    'hook_clone.c',
    'hook_descriptor.c',
    'hook_escape.c',
    'hook_io.c',
    'hook_socket.c',
    'hook_wait.c',
    'io.c',
    'key.c',
    'libc.c',
    'listing.c',
    'meeting.c',
    'move.c',
    'moved.c',
    'removal.c',
    'roads.c',
    'sets.c',
    'share.c',
    'shim.c',
    'standin.c',
    'upgrade.c',
  ),
  c_args: '-DKERNEL_ENTRY=libc_syscall',
  dependencies: [util_dep, librdmacm_dep, dependency('libsodium', static: true)],
  gnu_symbol_visibility: 'hidden',
  link_args: [
    '-Wl,--exclude-libs,libsodium.a',
    '-Wl,--wrap=ibv_create_comp_channel',
    '-Wl,-Bsymbolic-functions',
    '-Wl,-z,nodelete',
    '-Wl,-z,now',
  ],
  install: true,
  install_dir: get_option('libdir') / 'rsocket',
  install_rpath: '$ORIGIN/..',
)

foreach name : ['librspreload.so.1', 'librspreload.so.1.0.0']
  install_symlink(name, install_dir: get_option('libdir') / 'rsocket', pointing_to: 'librspreload.so')
endforeach
