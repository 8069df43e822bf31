# A sanitizer's runtime may refuse to start outside the tests, which prepare for it.
can_ask_programs = meson.can_run_host_binaries() and get_option('b_sanitize') == 'none'

custom_target(
  'manual',
  input: can_ask_programs ? programs : [],
  output: ['man1', 'man3', 'man7'],
  depfile: 'manual.d',
  command: [
    find_program('python3'),
    ['-B', files('generate.py')],
    ['--version', meson.project_version()],
    '--suffix=' + get_option('man_suffix'),
    ['--depfile', '@DEPFILE@', '@OUTDIR@'],
    can_ask_programs ? '@INPUT@' : [],
  ],
  install: true,
  install_dir: get_option('mandir'),
  install_tag: 'man',
)
