rsocket_sources = files('poll.c')
