src_inc = include_directories('.')

subdir('util')
subdir('rsocket')
