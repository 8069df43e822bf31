executable('tcp', 'tcp.c', dependencies: tools_dep)
executable('connections', 'connections.c', dependencies: [tools_dep, librdmacm_dep])
