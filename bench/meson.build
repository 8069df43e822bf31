executable('tcp', 'tcp.c', dependencies: tools_dep)
