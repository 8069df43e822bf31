foreach name : ['cm_client', 'cm_server', 'rsocket_client', 'rsocket_server']
  executable(name, name + '.c', dependencies: librdmacm_dep)
endforeach
