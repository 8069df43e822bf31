# The pure part, which the tests run with no device.
rsocket_protocol_sources = files(
  'flow.c',
  'flow_receiver.c',
  'flow_sender.c',
  'heap.c',
  'pool.c',
  'wire.c',
)

rsocket_engine_sources = rsocket_protocol_sources + files(
  'call.c',
  'descriptor.c',
  'dgram.c',
  'dgram_transfer.c',
  'directory.c',
  'epoll.c',
  'epoll_wait.c',
  'fdtable.c',
  'file.c',
  'handshake.c',
  'iomap.c',
  'link.c',
  'listener.c',
  'poll.c',
  'port.c',
  'process.c',
  'progress.c',
  'queue.c',
  'region.c',
  'service.c',
  'socket.c',
  'sockopt.c',
  'spare.c',
  'spin.c',
  'stream.c',
  'transfer.c',
  'waitq.c',
)

rsocket_sources = rsocket_engine_sources + files('api.c', 'quick.c')
