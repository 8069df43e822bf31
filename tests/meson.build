# Each folder adds its tests to this list; docs/testing.md describes the keys.
tests = []
all_devices = ['rxe', 'siw', 'hardware']

subdir('common')
subdir('interop')
subdir('mcast')
subdir('protocol')
subdir('tools')
subdir('abi')
subdir('cma')
subdir('scripted')
subdir('sockets')
subdir('shim')
subdir('socket-tools')

# Host tests go to Meson. All of them go to the manifest that scripts/test reads, where a line is:
# name, place, builds, time limit and the command's words, with tabs between.
manifest = []
foreach entry : tests
  program = entry['program'].full_path()
  arguments = entry.get('args', [])
  time_limit = entry.get('timeout', 300)

  builds = ['plain']
  if entry.get('sanitize', not program.endswith('.sh'))
    builds += 'asan'
  endif
  if entry.get('threads', false)
    builds += 'tsan'
  endif

  places = {'host': ['host'], 'guest': ['guest'], 'device': entry.get('devices', all_devices)}
  foreach place : places[entry['kind']]
    fields = [entry['name'], place, ','.join(builds), time_limit.to_string(), program]
    manifest += '\t'.join(fields + arguments)
  endforeach

  if entry['kind'] == 'host'
    test(
      entry['name'],
      entry['program'],
      args: arguments,
      env: {'TEST_SOURCE': meson.project_source_root(), 'TEST_BUILD': meson.project_build_root()},
      protocol: 'tap',
      timeout: time_limit,
    )
  endif
endforeach

configure_file(
  input: 'common/manifest.in',
  output: 'manifest',
  configuration: {'TESTS': '\n'.join(manifest)},
)
